// gRPC's C++ API checks metadata only under TLS, so this uses its C API.
#include "daemon/api/auth.h"

#include <grpc/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <span>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "client/rpc/connection.h"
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
void LogRefusal(std::span<const grpc_metadata> metadata) {
  static absl::NoDestructor<LogThrottle> throttle;
  const std::optional<uint64_t> left_out = throttle->Admit(Clock::now());
  if (!left_out) return;
  Log(LogLevel::kWarning, "token refused",
      {{"method", FieldOf(metadata, ":path")},
       {"cause", FieldOf(metadata, client::kTokenKey).empty() ? "missing" : "wrong"},
       {"refusals_not_logged", *left_out}});
}

void CheckToken(void* expected, grpc_auth_context* /*context*/, const grpc_metadata* fields,
                size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const bool admitted = FieldOf({fields, count}, ":path").starts_with("/grpc.health.v1.Health/") ||
                        SecretsMatch(FieldOf({fields, count}, client::kTokenKey),
                                     *static_cast<std::string*>(expected));
  if (!admitted) LogRefusal({fields, count});
  done(call, nullptr, 0, nullptr, 0, admitted ? GRPC_STATUS_OK : GRPC_STATUS_UNAUTHENTICATED,
       admitted ? nullptr : "this call needs the metadata 'authorization: Bearer TOKEN'");
}

class Credentials final : public grpc::ServerCredentials {
 public:
  explicit Credentials(grpc_server_credentials* adopted) : ServerCredentials(adopted) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const ServerAuth& auth) {
  grpc_ssl_pem_key_cert_pair identity{auth.key.c_str(), auth.certificate.c_str()};
  grpc_server_credentials* credentials =
      auth.key.empty() ? grpc_insecure_server_credentials_create()
                       : grpc_ssl_server_credentials_create(nullptr, &identity, 1,
                                                            /*force_client_auth=*/0, nullptr);
  grpc_server_credentials_set_auth_metadata_processor(
      credentials, {.process = CheckToken,
                    .destroy = [](void* expected) { delete static_cast<std::string*>(expected); },
                    .state = new std::string(absl::StrCat(client::kTokenPrefix, auth.token))});
  return std::make_shared<Credentials>(credentials);
}

}  // namespace daglane::daemon
