#include "daemon/coordinator/planner.h"

#include <algorithm>

#include "core/graph_file/graph_file.h"
#include "scheduler/compile.h"

namespace daglane::daemon {
namespace {

using scheduler::Environment;

// Whether it may need a node that it does not name.
bool MayNeedPeer(const v1::ActorDef* def) {
  return def->node().empty() &&
         (def->num_gpus() > 0 || !def->gpu_ids().empty() || !def->label_selector().empty());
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

// An unknown actor or node is skipped here; the compiler reports it.
Async<absl::Status> ReachNodeOf(const v1::ActorDef& actor, const NodeResources& resources,
                                PeerQuery& peer_query) {
  if (actor.has_existing() && !resources.actors().Find(actor.existing()).ok())
    co_await peer_query.WithActor(actor.existing());
  if (actor.node().empty()) co_return absl::OkStatus();
  const absl::StatusOr<const Peer*> peer = co_await peer_query.OfNode(actor.node());
  co_return peer.status();
}

template <class Result>
Async<absl::StatusOr<Result>> CompileForPeers(
    std::vector<const v1::ActorDef*> actors, const NodeResources& resources, PeerQuery& peer_query,
    std::function<absl::StatusOr<Result>(Environment)> compile) {
  for (const v1::ActorDef* actor : actors)
    CO_RETURN_IF_ERROR(co_await ReachNodeOf(*actor, resources, peer_query));
  auto compile_on_pool = [&] {
    return resources.threads().pool().Run(
        std::bind_front(compile, EnvironmentOf(resources, peer_query)));
  };
  absl::StatusOr<Result> result = co_await compile_on_pool();
  if (!result.ok() && std::ranges::any_of(actors, MayNeedPeer)) {
    co_await peer_query.Complete();
    result = co_await compile_on_pool();
  }
  if (!result.ok()) co_return peer_query.Qualify(result.status());
  co_return result;
}

absl::StatusOr<v1::Plan> Compile(const std::shared_ptr<const v1::GraphDef>& def,
                                 bool skip_missing_files, Environment environment) {
  ASSIGN_OR_RETURN(environment.file_types, client::InspectConstantFiles(*def, skip_missing_files));
  return scheduler::Compile(*def, environment);
}

}  // namespace

Async<absl::StatusOr<v1::Plan>> PlanGraph(std::shared_ptr<const v1::GraphDef> def,
                                          const NodeResources& resources, PeerQuery& peer_query) {
  std::vector<const v1::ActorDef*> actors(def->actors().pointer_begin(),
                                          def->actors().pointer_end());
  return CompileForPeers<v1::Plan>(
      std::move(actors), resources, peer_query,
      std::bind_front(Compile, std::move(def), /*skip_missing_files=*/false));
}

Async<absl::StatusOr<v1::Plan>> PlanGraph(std::shared_ptr<const v1::GraphDef> def,
                                          const NodeResources& resources,
                                          const v1::Cluster& cluster) {
  return resources.threads().pool().Run(
      std::bind_front(Compile, std::move(def), /*skip_missing_files=*/true,
                      Environment{cluster, resources.actors().Residents()}));
}

Async<absl::StatusOr<v1::Placement>> PlaceActor(std::shared_ptr<const v1::ActorDef> def,
                                                const NodeResources& resources,
                                                PeerQuery& peer_query) {
  const v1::ActorDef* actor = def.get();
  return CompileForPeers<v1::Placement>({actor}, resources, peer_query,
                                        [def = std::move(def)](const Environment& environment) {
                                          return scheduler::PlaceActor(*def, environment);
                                        });
}

}  // namespace daglane::daemon
