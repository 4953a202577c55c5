// The socket on which clients on this node fetch the descriptors of their channels, which gRPC
// cannot carry. It also watches those clients' processes, and ends a session when its process does.
#pragma once

#include <memory>
#include <string>

#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// It belongs to the control loop. The socket is abstract, so it leaves no file. Only this user and
// root are served, and only for a session whose identifier they know.
class AttachServer {
 public:
  static absl::StatusOr<std::unique_ptr<AttachServer>> Start(Registry& registry);

  const std::string& name() const { return name_; }

 private:
  using SocketPtr = std::shared_ptr<AsyncControlSocket>;

  AttachServer(Registry& registry, std::string name)
      : registry_(registry), name_(std::move(name)) {}

  Async<> AcceptClients(UniqueFd listener);
  Async<> Serve(UniqueFd connection);
  Async<absl::Status> ServeSession(const SocketPtr& socket);
  Async<> ServeCalls(internal::ClientMessage request, Frame frame, SocketPtr socket);
  void Dispatch(const internal::FeederMessage& message, const std::string& session,
                const SocketPtr& socket) const;

  Registry& registry_;
  const std::string name_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
