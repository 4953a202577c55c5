// The commands that look inside an actor's process: `daglane stack` and `daglane debug`.
#include <poll.h>

#include <array>
#include <csignal>
#include <iostream>

#include "core/base/status.h"
#include "core/value/json_writer.h"
#include "tools/cli/commands.h"
#include "tools/cli/find_daemons.h"
#include "transport/ipc/control_socket.h"

namespace daglane::cli {
namespace {

// The actor that has the name, or the actors of the graph that has it.
absl::StatusOr<std::vector<v1::ActorInfo>> ActorsCalled(const client::DaemonStub& rpc,
                                                        std::string_view name) {
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(name));
  if (found.has_actor()) return std::vector{found.actor()};
  std::vector<v1::ActorInfo> actors;
  // A graph's own list may be behind on what its actors on other nodes are doing.
  for (const v1::ActorInfo& actor : found.graph().actors()) {
    const absl::StatusOr<v1::DescribeResponse> fresh = rpc.Describe(actor.name());
    actors.push_back(fresh.ok() && fresh->has_actor() ? fresh->actor() : actor);
  }
  return actors;
}

// Copies what is there to read, and says whether more may follow.
bool CopySome(int from, int to) {
  std::array<char, 4096> buffer{};
  const ssize_t count = read(from, buffer.data(), buffer.size());
  return count > 0 && WriteAll(to, {buffer.data(), static_cast<size_t>(count)});
}

// Connects the terminal to pdb, until pdb hangs up.
void RelayTerminal(const ControlSocket& debugger) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::array<pollfd, 2> watched = {{{debugger.fd(), POLLIN}, {STDIN_FILENO, POLLIN}}};
  auto& [from_debugger, from_user] = watched;
  while (poll(watched.data(), watched.size(), -1) >= 0 || errno == EINTR) {
    if (from_debugger.revents != 0 && !CopySome(debugger.fd(), STDOUT_FILENO)) return;
    if (from_user.revents != 0 && !CopySome(STDIN_FILENO, debugger.fd())) {
      debugger.FinishSending();
      from_user.fd = -1;
    }
  }
}

}  // namespace

absl::Status Stack(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::DaemonStub rpc, FindDaemonWithTarget(flags));
  ASSIGN_OR_RETURN(const std::vector<v1::ActorInfo> actors, ActorsCalled(rpc, flags.target));
  absl::Status first_failure;
  std::vector<Value> reports;
  for (const v1::ActorInfo& actor : actors) {
    const absl::StatusOr<v1::GetStacksResponse> stacks = rpc.GetStacks(actor.name());
    first_failure.Update(stacks.status());
    if (!stacks.ok()) continue;
    if (!flags.json) {
      std::cout << (reports.empty() ? "" : "\n") << "Actor " << Quote(actor.name()) << " (node "
                << Printable(actor.node()) << ", process " << actor.pid() << ")\n\n"
                << stacks->text();
    }
    reports.push_back(Value::Map({{"actor", actor.name()}, {"text", stacks->text()}}));
  }
  if (flags.json) std::cout << WriteJson(Value::Map({{"stacks", Value::List(reports)}})) << '\n';
  return first_failure;
}

absl::Status Debug(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::DaemonStub rpc, FindDaemonWithTarget(flags));
  ASSIGN_OR_RETURN(const std::vector<v1::ActorInfo> actors, ActorsCalled(rpc, flags.target));
  const auto actor = std::ranges::find_if(
      actors, [](const v1::ActorInfo& each) { return !each.debugger_socket().empty(); });
  if (actor == actors.end()) {
    return absl::NotFoundError(
        Quote(flags.target) +
        " is not waiting at a breakpoint. Call breakpoint() in a Python actor's code, or see where "
        "it is with `daglane stack`.");
  }
  const absl::StatusOr<ControlSocket> debugger = ControlSocket::Connect(actor->debugger_socket());
  if (!debugger.ok() || !debugger->TrustedPeer().ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach the debugger of actor ", Quote(actor->name()),
                     ". Run this on node ", Quote(actor->node()), ", as the user of its daemon."));
  }
  RelayTerminal(*debugger);
  return absl::OkStatus();
}

}  // namespace daglane::cli
