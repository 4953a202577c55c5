#include "daemon/coordinator/planner.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/graph_file/graph_file.h"
#include "scheduler/compile.h"

namespace daglane::daemon {
namespace {

using scheduler::Environment;

// A lone actor is no graph's first, so its errors start with one of its own fields, if any.
absl::Status WithoutActorPath(const absl::Status& status) {
  std::string_view message = status.message();
  if (message.starts_with("actors[0]")) message.remove_prefix(message.find_first_not_of(".: ", 9));
  return {status.code(), message};
}

bool WantsAnyGpu(const v1::ActorDef& def) {
  return def.node().empty() && (def.num_gpus() > 0 || !def.gpu_ids().empty());
}

Environment EnvironmentOf(const NodeResources& resources, const PeerQuery& peer_query) {
  Environment environment{.residents = resources.actors().Residents()};
  *environment.cluster.add_nodes() = resources.node();
  for (const Peer* peer : peer_query.Reached()) {
    *environment.cluster.add_nodes() = peer->inventory.node();
    std::ranges::copy(peer->inventory.actors(), std::back_inserter(environment.residents));
  }
  return environment;
}

// What is nowhere is left for the compiler to complain of.
absl::Status ReachNodeOf(const v1::ActorDef& actor, const NodeResources& resources,
                         PeerQuery& peer_query) {
  if (actor.has_existing() && !resources.actors().Find(actor.existing()).ok())
    peer_query.WithActor(actor.existing());
  return actor.node().empty() ? absl::OkStatus() : peer_query.OfNode(actor.node()).status();
}

template <class Actors, class Compile>
auto CompileForPeers(const Actors& actors, const NodeResources& resources, PeerQuery& peer_query,
                     const Compile& compile) -> decltype(compile(Environment())) {
  for (const v1::ActorDef& actor : actors)
    RETURN_IF_ERROR(ReachNodeOf(actor, resources, peer_query));
  auto result = compile(EnvironmentOf(resources, peer_query));
  if (!result.ok() && std::ranges::any_of(actors, WantsAnyGpu)) {
    peer_query.Complete();
    result = compile(EnvironmentOf(resources, peer_query));
  }
  if (!result.ok()) return peer_query.Qualify(result.status());
  return result;
}

}  // namespace

absl::StatusOr<v1::Plan> PlanGraph(const v1::GraphDef& def, const NodeResources& resources,
                                   PeerQuery& peer_query) {
  ASSIGN_OR_RETURN(const auto types, client::InspectConstantFiles(def, /*skip_missing=*/false));
  return CompileForPeers(def.actors(), resources, peer_query, [&](Environment environment) {
    environment.file_types = types;
    return scheduler::Compile(def, environment);
  });
}

absl::StatusOr<v1::Plan> PlanGraph(const v1::GraphDef& def, const NodeResources& resources,
                                   const v1::Cluster& cluster) {
  ASSIGN_OR_RETURN(auto types, client::InspectConstantFiles(def, /*skip_missing=*/true));
  return scheduler::Compile(def, {cluster, resources.actors().Residents(), std::move(types)});
}

absl::StatusOr<v1::Placement> PlaceActor(const v1::ActorDef& def, const NodeResources& resources,
                                         PeerQuery& peer_query) {
  absl::StatusOr<v1::Placement> placement = CompileForPeers(
      std::span(&def, 1), resources, peer_query,
      [&](const Environment& environment) { return scheduler::PlaceActor(def, environment); });
  if (!placement.ok()) return WithoutActorPath(placement.status());
  return placement;
}

}  // namespace daglane::daemon
