// What stands between a TCP listener and its callers.
#pragma once

#include <memory>
#include <string>

namespace grpc {
class ServerCredentials;
}

namespace daglane::daemon {

struct ServerAuth {
  std::string token;
  // As PEM. Both are empty without TLS.
  std::string certificate;
  std::string key;
};

// With these, gRPC checks the token before it reads a call's first message, whichever service that
// is for. Only health checks are let through without it.
std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const ServerAuth& auth);

}  // namespace daglane::daemon
