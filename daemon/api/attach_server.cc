#include "daemon/api/attach_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <vector>

#include "client/rpc/attach_socket.h"
#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane::daemon {

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Start(Registry& registry) {
  std::string name = client::AttachSocketPrefix() + RandomId();
  ASSIGN_OR_RETURN(UniqueFd listener, ControlSocket::Listen(name));
  ASSIGN_OR_RETURN(auto stop, ControlSocket::Pair());
  return std::unique_ptr<AttachServer>(
      new AttachServer(registry, std::move(name), std::move(listener), std::move(stop)));
}

void AttachServer::Run() {
  while (true) {
    std::vector<pollfd> watched = {{.fd = stop_.second.fd(), .events = POLLIN},
                                   {.fd = listener_.get(), .events = POLLIN}};
    for (const ClientProcess& process : processes_) {
      watched.push_back({.fd = process.link.fd(), .events = POLLIN});
      watched.push_back({.fd = process.exit.get(), .events = POLLIN});
    }
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (watched[0].revents != 0) return;

    auto event = watched.begin() + 2;
    for (auto process = processes_.begin(); process != processes_.end(); event += 2) {
      const bool ended = event[0].revents != 0 || event[1].revents != 0;
      if (ended) registry_.InterruptSession(process->session);
      process = ended ? processes_.erase(process) : std::next(process);
    }
    if (watched[1].revents == 0) continue;
    ControlSocket client(UniqueFd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
    if (client.fd() < 0) {
      // Out of descriptors. The connection stays queued, so pause rather than spin.
      AwaitReadable(stop_.second.fd(), std::chrono::milliseconds(50));
    } else if (const absl::Status served = Serve(client); !served.ok()) {
      client.Send("", ToErrorValue(served)).IgnoreError();
    }
  }
}

absl::Status AttachServer::Serve(ControlSocket& client) {
  // A client that stalls may hold up this thread only briefly.
  const timeval patience{.tv_sec = 1};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(client.fd(), SOL_SOCKET, option, &patience, sizeof patience);
  }
  ASSIGN_OR_RETURN(const int pid, client.TrustedPeer());
  ASSIGN_OR_RETURN(const Frame frame, client.Receive());
  internal::Attach request;
  if (!request.ParseFromString(frame.message) || request.session().empty() ||
      !registry_.FindSession(request.session()).ok()) {
    return absl::NotFoundError("the session has ended.");
  }
  if (request.graph().empty()) {
    RETURN_IF_ERROR(client.Send(""));
    processes_.push_back(
        {request.session(), std::move(client), WatchProcess(pid).value_or(UniqueFd())});
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const GraphPtr graph, registry_.FindGraph(request.graph()));
  if (graph->session() == nullptr || graph->session()->id() != request.session())
    return BadArgument("the graph is not this session's.");
  // From here on it has a reader of its own, and may be stopped in the middle of a frame.
  const timeval unlimited{};
  setsockopt(client.fd(), SOL_SOCKET, SO_RCVTIMEO, &unlimited, sizeof unlimited);
  graph->Attach(std::move(client));
  return absl::OkStatus();
}

}  // namespace daglane::daemon
