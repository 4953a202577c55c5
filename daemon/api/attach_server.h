// The socket on which clients on this node fetch the descriptors of their channels, which gRPC
// cannot carry. It also watches those clients' processes, and ends a session when its process does.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <thread>

#include "daemon/coordinator/registry.h"
#include "transport/ipc/control_socket.h"

namespace daglane::daemon {

// The socket is abstract, so it leaves no file. Only this user and root are served, and only for a
// session whose identifier they know.
class AttachServer {
 public:
  static absl::StatusOr<std::unique_ptr<AttachServer>> Start(Registry& registry);
  ~AttachServer() { stop_.first.Shutdown(); }

  const std::string& name() const { return name_; }

 private:
  struct ClientProcess {
    std::string session;
    ControlSocket link;
    // Invalid if the client is in another PID namespace.
    UniqueFd exit;
  };

  AttachServer(Registry& registry, std::string name, UniqueFd listener,
               std::pair<ControlSocket, ControlSocket> stop)
      : registry_(registry),
        name_(std::move(name)),
        listener_(std::move(listener)),
        stop_(std::move(stop)),
        thread_(&AttachServer::Run, this) {}

  void Run();
  absl::Status Serve(ControlSocket& client);

  Registry& registry_;
  std::string name_;
  UniqueFd listener_;
  std::pair<ControlSocket, ControlSocket> stop_;
  std::list<ClientProcess> processes_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
