#include "daemon/api/request_router.h"

#include <limits>
#include <ranges>

#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/value/error_value.h"
#include "daemon/api/cluster_lookup.h"

namespace daglane::daemon {

RequestRouter::~RequestRouter() {
  for (const FeederPtr& relay : std::views::values(relays_))
    relay->Close(ToErrorValue(CallCancelled()));
}

absl::StatusOr<FeederPtr> RequestRouter::FindGraph(const v1::ExecuteRequest& request) {
  const absl::StatusOr<GraphPtr> graph = registry_.FindGraph(request.graph(), request.instance());
  if (graph.ok()) return (*graph)->feeder();
  return Relay(Kind::kGraph, {request.graph(), request.instance(), request.node()}, graph.status());
}

absl::StatusOr<std::variant<ActorPtr, FeederPtr>> RequestRouter::FindActor(
    const v1::ExecuteRequest& request) {
  const std::string& name = request.call().actor();
  absl::StatusOr<ActorPtr> worker = registry_.resources().actors().Find(name, request.instance());
  if (worker.ok()) return *std::move(worker);
  return Relay(Kind::kActor, {name, request.instance(), request.node()}, worker.status());
}

absl::StatusOr<FeederPtr> RequestRouter::Relay(Kind kind, client::Target target,
                                               const absl::Status& not_here) {
  const std::tuple key(kind, target.name, target.instance);
  if (const auto found = relays_.find(key); found != relays_.end()) {
    if (!found->second->Broken()) return found->second;
    found->second->Close(ToErrorValue(CallCancelled()));
    relays_.erase(found);
  }
  ClusterLookup directory(registry_, reach_);
  ASSIGN_OR_RETURN(const Peer* holder, kind == Kind::kGraph ? directory.HolderOfGraph(target)
                                                            : directory.HolderOfActor(target));
  if (holder == nullptr) return directory.Qualify(not_here);
  target.node = holder->name();
  FeederPtr relay;
  if (kind == Kind::kActor) {
    ASSIGN_OR_RETURN(relay, client::FeedActor(holder->rpc(), target));
  } else {
    const absl::StatusOr<v1::DescribeResponse> found = holder->rpc().Describe(target.name);
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    if (!found.ok() || !found->has_graph()) return not_here;
    client::Signature signature = client::Signature::Of(found->plan());
    // As for the daemon's own feeders.
    signature.max_unfetched_bytes = std::numeric_limits<uint64_t>::max();
    ASSIGN_OR_RETURN(relay, client::FeedGraph(holder->rpc(), target, std::move(signature)));
  }
  return relays_[key] = relay;
}

}  // namespace daglane::daemon
