// gRPC's C++ API checks metadata only under TLS, so this uses its C API.
#include "daemon/api/auth.h"

#include <grpc/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <span>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "client/rpc/connection.h"
#include "client/rpc/methods.h"
#include "core/base/crypto.h"
#include "daemon/base/log.h"

namespace daglane::daemon {
namespace {

std::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

// Empty if there is none.
std::string_view FieldOf(std::span<const grpc_metadata> metadata, std::string_view key) {
  for (const grpc_metadata& field : metadata) {
    if (TextOf(field.key) == key) return TextOf(field.value);
  }
  return {};
}

// It never shows the token that was offered, which may be another daemon's real one.
void LogRefusal(std::span<const grpc_metadata> metadata, std::string_view cause) {
  // A heartbeat only accompanies another call, whose refusal is logged.
  if (FieldOf(metadata, ":path") == rpc::kHeartbeat.path) return;
  static absl::NoDestructor<LogThrottle> throttle;
  const std::optional<uint64_t> left_out = throttle->Admit(Clock::now());
  if (!left_out) return;
  Log(LogLevel::kWarning, "token refused",
      {{"method", FieldOf(metadata, ":path")},
       {"cause", cause},
       {"refusals_not_logged", *left_out}});
}

struct Policy {
  ServerAuth auth;
  std::set<std::string, std::less<>> open_to_executors;
};

void CheckToken(void* state, grpc_auth_context* /*context*/, const grpc_metadata* fields,
                size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const Policy& policy = *static_cast<Policy*>(state);
  const std::string_view path = FieldOf({fields, count}, ":path");
  const std::string_view offered = FieldOf({fields, count}, client::kTokenKey);
  auto answer = [&](grpc_status_code code, const char* why) {
    done(call, nullptr, 0, nullptr, 0, code, why);
  };
  if (path.starts_with("/grpc.health.v1.Health/") || Presents(offered, policy.auth.token))
    return answer(GRPC_STATUS_OK, nullptr);
  if (!Presents(offered, policy.auth.execute_token)) {
    LogRefusal({fields, count}, offered.empty() ? "missing" : "wrong");
    return answer(GRPC_STATUS_UNAUTHENTICATED,
                  "this call needs the metadata 'authorization: Bearer TOKEN'");
  }
  if (policy.open_to_executors.contains(path)) return answer(GRPC_STATUS_OK, nullptr);
  LogRefusal({fields, count}, "it is the execute token");
  answer(GRPC_STATUS_PERMISSION_DENIED, kExecuteOnly);
}

class Credentials final : public grpc::ServerCredentials {
 public:
  explicit Credentials(grpc_server_credentials* adopted) : ServerCredentials(adopted) {}
};

}  // namespace

bool Presents(std::string_view authorization, std::string_view token) {
  return !token.empty() && SecretsMatch(authorization, absl::StrCat(client::kTokenPrefix, token));
}

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(
    const ServerAuth& auth, std::set<std::string, std::less<>> open_to_executors) {
  grpc_ssl_pem_key_cert_pair identity{auth.key.c_str(), auth.certificate.c_str()};
  grpc_server_credentials* credentials =
      auth.key.empty() ? grpc_insecure_server_credentials_create()
                       : grpc_ssl_server_credentials_create(nullptr, &identity, 1,
                                                            /*force_client_auth=*/0, nullptr);
  grpc_server_credentials_set_auth_metadata_processor(
      credentials, {.process = CheckToken,
                    .destroy = [](void* state) { delete static_cast<Policy*>(state); },
                    .state = new Policy{auth, std::move(open_to_executors)}});
  return std::make_shared<Credentials>(credentials);
}

}  // namespace daglane::daemon
