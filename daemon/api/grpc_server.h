// Listens for gRPC at one address.
#pragma once

#include <memory>
#include <string>

#include "daemon/api/auth.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// Serves until it is destroyed, which cancels the calls that are under way.
class Server {
 public:
  // A Unix socket is for this user alone. It replaces that of a daemon that has died, and refuses
  // that of one that is alive. Over TCP, every call but a health check must bring the token.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const client::Address& address,
                                                       const ServerAuth& auth, Registry& registry,
                                                       const std::string& attach_socket);

  virtual ~Server() = default;

  // Health checks fail from now on.
  virtual void Retire() = 0;
};

}  // namespace daglane::daemon
