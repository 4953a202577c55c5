#include "tools/cli/find_daemons.h"

#include "absl/strings/str_join.h"
#include "client/rpc/private_address.h"
#include "core/base/status.h"
#include "transport/ipc/control_socket.h"

namespace daglane::cli {
namespace {

using Stubs = std::vector<client::DaemonStub>;

constexpr std::chrono::milliseconds kPrivatePingTime(1000);

struct DaemonChoices {
  Stubs daemons;
  // Whether the first is the one that the flags name, or the default one.
  bool has_preferred = false;
};

absl::StatusOr<DaemonChoices> FindChoices(const Flags& flags) {
  ASSIGN_OR_RETURN(
      const client::DaemonStub preferred,
      client::DaemonStub::To(flags.address.empty() ? client::kDefaultAddress : flags.address,
                             flags.credentials));
  if (!flags.address.empty()) return DaemonChoices{{preferred}, true};
  DaemonChoices found{.has_preferred = ControlSocket::Connect(preferred.address().path).ok()};
  if (found.has_preferred) found.daemons.push_back(preferred);
  for (const std::string& address : client::ListPrivateAddresses()) {
    const absl::StatusOr<client::DaemonStub> rpc = client::DaemonStub::To(address);
    if (rpc.ok() && rpc->address().path != preferred.address().path &&
        rpc->Ping(kPrivatePingTime).ok())
      found.daemons.push_back(*rpc);
  }
  if (!found.daemons.empty()) return found;
  return absl::UnavailableError(absl::StrCat("the daemon at ",
                                             Printable(preferred.address().ToString()),
                                             " is not there, and no script of yours has a private "
                                             "one. Start `daglaned`, or give --address."));
}

absl::Status Ambiguous(std::string_view what, const Stubs& daemons) {
  auto flag = [](std::string* out, const client::DaemonStub& rpc) {
    absl::StrAppend(out, "\n  --address ", Printable(rpc.address().ToString()));
  };
  return BadArgument(daemons.size(), " private daemons ", what,
                     ". Choose one:", absl::StrJoin(daemons, "", flag));
}

}  // namespace

absl::StatusOr<std::vector<FoundDaemon>> FindDaemons(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonChoices choices, FindChoices(flags));
  const Stubs& daemons = choices.daemons;
  if (choices.has_preferred && (flags.json || daemons.size() == 1))
    return std::vector<FoundDaemon>{{daemons[0]}};
  if (flags.json && daemons.size() > 1) return Ambiguous("are running", daemons);
  std::vector<FoundDaemon> found;
  for (const client::DaemonStub& rpc : daemons) {
    const bool is_private = !found.empty() || !choices.has_preferred;
    found.push_back({rpc, absl::StrCat(is_private ? "Private daemon " : "Daemon ",
                                       Printable(rpc.address().ToString()), "\n")});
  }
  return found;
}

absl::StatusOr<client::DaemonStub> FindDaemonWithTarget(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonChoices choices, FindChoices(flags));
  const client::DaemonStub& first = choices.daemons[0];
  if (choices.daemons.size() == 1) return first;
  Stubs holders;
  for (const client::DaemonStub& rpc : choices.daemons) {
    if (!rpc.Describe(flags.target).ok()) continue;
    if (&rpc == &first && choices.has_preferred) return first;
    holders.push_back(rpc);
  }
  if (holders.size() > 1) return Ambiguous("have one called " + Quote(flags.target), holders);
  return holders.empty() ? first : holders[0];
}

}  // namespace daglane::cli
