// Listens for gRPC at one address.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "client/rpc/address.h"
#include "daemon/api/auth.h"

namespace daglane::daemon {

struct RpcHandler;

// Serves until it is destroyed, which cancels the calls that are under way.
class GrpcServer {
 public:
  struct Options {
    client::Address address;
    std::string node;
    // Only TCP needs these two.
    ServerAuth auth;
    std::chrono::milliseconds peer_timeout;
  };

  // A Unix socket is for this user alone. It replaces that of a daemon that has died, and refuses
  // that of one that is alive. Over TCP, every call but a health check must bring the token.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const Options& options,
                                                           const std::vector<RpcHandler>& handlers);

  virtual ~GrpcServer() = default;
};

}  // namespace daglane::daemon
