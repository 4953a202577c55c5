// What stands between a TCP listener and its callers.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace grpc {
class ServerCredentials;
}

namespace daglane::daemon {

// What a caller is told if it asks for more than its token allows.
inline constexpr const char* kExecuteOnly = "this token can only execute published graphs.";

struct ServerAuth {
  std::string token;
  // It may be empty.
  std::string execute_token;
  // As PEM. Both are empty without TLS.
  std::string certificate;
  std::string key;
};

// With these, gRPC checks the token before it reads a call's first message, whichever service that
// is for. Only health checks are let through without it, and the execute token opens only the
// methods in `open_to_executors`.
std::shared_ptr<grpc::ServerCredentials> CredentialsOf(
    const ServerAuth& auth, std::set<std::string, std::less<>> open_to_executors);

// Whether the value of a call's `authorization` has that token, which may be empty.
bool Presents(std::string_view authorization, std::string_view token);

}  // namespace daglane::daemon
