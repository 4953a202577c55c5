#include "daemon/data/monitor.h"

#include <poll.h>
#include <sys/socket.h>

#include <ranges>
#include <vector>

#include "core/base/status.h"

namespace daglane::daemon {

absl::StatusOr<std::unique_ptr<ConnectionMonitor>> ConnectionMonitor::Start(
    DataConnections connections, std::function<void(ConnectionId)> on_end) {
  ASSIGN_OR_RETURN(auto stop, ControlSocket::Pair());
  return std::unique_ptr<ConnectionMonitor>(
      new ConnectionMonitor(std::move(connections), std::move(stop), std::move(on_end)));
}

void ConnectionMonitor::Cut() const {
  for (const UniqueFd& socket : std::views::values(connections_)) shutdown(socket.get(), SHUT_RDWR);
}

void ConnectionMonitor::Run(const std::function<void(ConnectionId)>& on_end) const {
  std::vector<pollfd> watched;
  // A worker may end a link itself, and then says why.
  for (const auto& [connection_id, socket] : connections_)
    watched.push_back({.fd = connection_id.lane == ConnectionId::kValues ? socket.get() : -1,
                       .events = POLLRDHUP});
  watched.push_back({.fd = stop_.second.fd(), .events = POLLIN});
  while (poll(watched.data(), watched.size(), -1) <= 0) {
  }
  auto event = watched.begin();
  for (const ConnectionId& connection_id : std::views::keys(connections_)) {
    if (event++->revents != 0) return on_end(connection_id);
  }
}

}  // namespace daglane::daemon
