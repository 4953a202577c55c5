#include "daemon/data/dialer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "daemon/data/sockets.h"

namespace daglane::daemon {
namespace {

constexpr size_t kBatch = 32;

absl::Status SocketError() { return absl::UnavailableError(std::strerror(errno)); }

struct Dialler {
  struct Call {
    UniqueFd socket;
    Challenge challenge{};
    Claim claim{};
  };

  // Each step is taken on all of them before the next, so a batch costs the round trips of one.
  absl::StatusOr<DataConnections> DialBatch(const SocketAddress& address,
                                            std::span<const ConnectionId> connections) const {
    std::vector<Call> calls;
    for (const ConnectionId& connection_id : connections) {
      ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(socket(address.storage.ss_family,
                                                 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                          "cannot create a socket"));
      if (connect(fd.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)
        return SocketError();
      calls.push_back({.socket = std::move(fd),
                       .claim = {.connection_id = connection_id, .nonce = RandomBytes()}});
    }
    for (auto& [fd, challenge, claim] : calls) {
      RETURN_IF_ERROR(Receive(fd, challenge.nonce));
      claim.proof = Prove(Prover::kDialler, secret, challenge, claim);
      if (send(fd.get(), &claim, sizeof claim, MSG_NOSIGNAL) != sizeof claim) return SocketError();
    }
    DataConnections made;
    for (auto& [fd, challenge, claim] : calls) {
      Digest proof{};
      RETURN_IF_ERROR(Receive(fd, proof));
      if (!SecretsMatch(BytesOf(proof),
                        BytesOf(Prove(Prover::kListener, secret, challenge, claim))))
        return absl::UnavailableError("what answers there does not know the graph's secret");
      PrepareForData(fd.get());
      made[claim.connection_id] = std::move(fd);
    }
    return made;
  }

  absl::Status Receive(const UniqueFd& fd, std::span<char> out) const {
    for (const Deadline deadline = Clock::now() + patience; !out.empty();) {
      if (cancelled()) return CallCancelled();
      if (Clock::now() > deadline) return absl::UnavailableError("nothing answers there");
      if (!AwaitReadable(fd.get(), kCancelCheck)) continue;
      const ssize_t count = recv(fd.get(), out.data(), out.size(), 0);
      if (count == 0) return absl::UnavailableError("the connection was dropped");
      if (count < 0) return SocketError();
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  std::string_view secret;
  Clock::duration patience;
  const Cancelled& cancelled;
};

}  // namespace

absl::StatusOr<DataConnections> Dial(std::string_view address,
                                     std::span<const ConnectionId> connections,
                                     std::string_view secret, Clock::duration patience,
                                     const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const client::Address parsed, client::Address::Parse(address));
  ASSIGN_OR_RETURN(const std::vector<SocketAddress> places, Resolve(parsed));
  const Dialler dialler{secret, patience, cancelled};
  DataConnections made;
  for (auto place = places.begin(); !connections.empty();) {
    const size_t count = std::min(kBatch, connections.size());
    if (absl::StatusOr<DataConnections> batch = dialler.DialBatch(*place, connections.first(count));
        batch.ok()) {
      made.merge(*batch);
      connections = connections.subspan(count);
    } else if (!made.empty() || ++place == places.end()) {
      return batch.status();
    }
  }
  return made;
}

}  // namespace daglane::daemon
