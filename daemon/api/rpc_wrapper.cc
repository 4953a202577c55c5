#include "daemon/api/rpc_wrapper.h"

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

// A status travels as metadata, which peers cap near 8 KB, and escaping can triple its size.
constexpr size_t kLongestMessage = 2000;

absl::StatusOr<Reach> ReachOf(const grpc::ServerContext& context, const Registry& registry) {
  const auto found = context.client_metadata().find(client::kPeerKey);
  if (found == context.client_metadata().end()) return Reach::kCluster;
  const std::string_view version(found->second.data(), found->second.size());
  if (version == kPeerProtocol) return Reach::kThisNode;
  return absl::UnavailableError(absl::StrCat(
      "node ", Quote(registry.name()), " runs Daglane ", kVersion, ", which speaks version ",
      kPeerProtocol, " of the protocol between daemons, not version ", Printable(version),
      ". Run one release on every node."));
}

}  // namespace

grpc::Status Handle(grpc::ServerContext* context, const Registry& registry,
                    absl::FunctionRef<absl::Status(const Caller&)> body) {
  absl::Status status;
  try {
    const absl::StatusOr<Reach> reach = ReachOf(*context, registry);
    status =
        reach.ok() ? body({*reach, [context] { return context->IsCancelled(); }}) : reach.status();
  } catch (const std::exception& error) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("the daemon could not serve this: ", error.what()));
  }
  if (status.ok()) return grpc::Status::OK;
  context->AddTrailingMetadata(client::kAnsweredKey, "1");
  const std::string_view message = status.message();
  return {
      static_cast<grpc::StatusCode>(status.code()),
      ToUtf8(message.substr(0, kLongestMessage)) + (message.size() > kLongestMessage ? "..." : "")};
}

}  // namespace daglane::daemon
