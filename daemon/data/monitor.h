// Notices when a data connection ends, which its two workers keep quiet about.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "daemon/data/handshake.h"
#include "transport/ipc/control_socket.h"

namespace daglane::daemon {

// It holds the sockets, so a worker's death does not end them, and is reported for what it is.
class ConnectionMonitor {
 public:
  // `on_end` is called at most once, on a thread of this object's.
  static absl::StatusOr<std::unique_ptr<ConnectionMonitor>> Start(
      DataConnections connections, std::function<void(ConnectionId)> on_end);
  ~ConnectionMonitor() { stop_.first.Shutdown(); }

  // Ends the connections, which frees whoever is waiting on one.
  void Cut() const;

 private:
  ConnectionMonitor(DataConnections connections, std::pair<ControlSocket, ControlSocket> stop,
                    std::function<void(ConnectionId)> on_end)
      : connections_(std::move(connections)),
        stop_(std::move(stop)),
        thread_(&ConnectionMonitor::Run, this, std::move(on_end)) {}

  void Run(const std::function<void(ConnectionId)>& on_end) const;

  const DataConnections connections_;
  const std::pair<ControlSocket, ControlSocket> stop_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
