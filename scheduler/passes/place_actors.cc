// Pinned actors go where they are told, and those with a label selector on the first node that fits
// it and has room. The rest go in groups that heavy edges join, each on the first node with room.
// If that leaves GPUs too scattered for some actor, placement starts again and ignores the edges.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/labels.h"
#include "scheduler/passes/actor_affinity.h"
#include "scheduler/passes/gpu_pool.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

struct Assignment {
  GpuDemand demand;
  int pin = kAnyNode;
  int node = kAnyNode;
  std::vector<int> gpus;
  // Its traffic that carries a hint about GPUs.
  std::vector<const Traffic*> hinted;
};

class ActorPlacer {
 public:
  ActorPlacer(const ValidatedGraph& graph, const Environment& environment,
              std::span<const Traffic> traffic)
      : is_lone_actor_(graph.is_lone_actor),
        actors_(graph.def->actors()),
        nodes_(environment.cluster.nodes()),
        residents_(environment.residents),
        traffic_(traffic),
        assignments_(actors_.size()) {
    for (const v1::Node& node : nodes_) {
      node_positions_.emplace(node.name(), pools_.size());
      pools_.emplace_back(node.gpus_size());
    }
    for (const Traffic& pair : traffic) {
      if (pair.a == kClient || !(pair.same_gpu || pair.different_gpus)) continue;
      assignments_[pair.a].hinted.push_back(&pair);
      assignments_[pair.b].hinted.push_back(&pair);
    }
  }

  absl::Status Place(bool follow_edges) {
    for (const v1::Placement& resident : residents_) AssignmentOf(resident, /*claim=*/true);
    std::vector<int> everyone(actors_.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    for (const int actor : everyone) RETURN_IF_ERROR(ReadRequest(actor));
    SortHardestFirst(everyone);

    for (const int actor : everyone) {
      if (assignments_[actor].pin != kAnyNode) RETURN_IF_ERROR(PlaceAlone(actor));
    }
    for (const int actor : everyone) {
      if (!actors_[actor].label_selector().empty()) RETURN_IF_ERROR(PlaceAlone(actor));
    }
    if (follow_edges) PlaceGroups();
    for (const int actor : everyone) RETURN_IF_ERROR(PlaceAlone(actor));
    return absl::OkStatus();
  }

  void Record(v1::Plan& plan) const {
    for (int actor = 0; actor < actors_.size(); ++actor) {
      const Assignment& assignment = assignments_[actor];
      v1::Placement& placement = *plan.add_actors();
      placement.set_name(actors_[actor].name());
      placement.set_node(nodes_[assignment.node].name());
      for (const int gpu : assignment.gpus) placement.add_gpus(nodes_[assignment.node].gpus(gpu));
      placement.set_gpu_share(static_cast<double>(assignment.demand.share) / kWholeGpu);
      auto copy_settings = [&](const auto& from) {
        placement.set_max_concurrency(from.max_concurrency());
        *placement.mutable_methods() = from.methods();
      };
      const v1::ActorDef& def = actors_[actor];
      if (def.has_replica() && !is_lone_actor_) *placement.mutable_replica() = def.replica();
      if (is_lone_actor_ && def.replica().index() == 0) placement.set_replicas(def.replicas());
      placement.set_existing(def.existing());
      def.has_existing()
          ? copy_settings(*std::ranges::find(residents_, def.existing(), &v1::Placement::name))
          : copy_settings(def);
    }
  }

 private:
  // The assignment of an actor that is running. It has no node if that is not in the cluster.
  Assignment AssignmentOf(const v1::Placement& resident, bool claim) {
    Assignment assignment{.demand = {.share = ToShare(resident.gpu_share())}};
    const auto node = node_positions_.find(resident.node());
    if (node == node_positions_.end()) return assignment;
    assignment.node = node->second;
    const auto& uuids = nodes_[assignment.node].gpus();
    for (int gpu = 0; gpu < uuids.size(); ++gpu) {
      if (std::ranges::count(resident.gpus(), uuids[gpu]) == 0) continue;
      assignment.gpus.insert(
          uuids[gpu] == resident.gpus(0) ? assignment.gpus.begin() : assignment.gpus.end(), gpu);
      if (claim) pools_[assignment.node].Adjust(gpu, -assignment.demand.share);
    }
    return assignment;
  }

  std::string PathOf(int actor) const { return is_lone_actor_ ? "" : ItemPath("actors", actor); }

  absl::Status ReadRequest(int actor) {
    const v1::ActorDef& def = actors_[actor];
    Assignment& assignment = assignments_[actor];
    if (def.has_existing()) {
      const auto resident = std::ranges::find(residents_, def.existing(), &v1::Placement::name);
      if (resident != residents_.end()) assignment = AssignmentOf(*resident, /*claim=*/false);
      if (assignment.node != kAnyNode) return absl::OkStatus();
      return BadGraph(FieldPath(PathOf(actor), "existing"), "no actor called ",
                      Quote(def.existing()), " is running.",
                      Suggest(def.existing(), residents_, std::mem_fn(&v1::Placement::name)));
    }
    assignment.demand = GpuDemand::Of(def);
    named_gpus_.insert(def.gpu_ids().begin(), def.gpu_ids().end());
    if (def.node().empty()) return CheckSomeNodeFits(actor);
    const auto node = node_positions_.find(def.node());
    if (node == node_positions_.end()) {
      return BadGraph(FieldPath(PathOf(actor), "node"), "there is no node called ",
                      Quote(def.node()), ".",
                      Suggest(def.node(), nodes_, std::mem_fn(&v1::Node::name)));
    }
    assignment.pin = node->second;
    return CheckSomeNodeFits(actor);
  }

  // Whether the actor's pin and label selector allow the node.
  bool Fits(int actor, int node) const {
    const int pin = assignments_[actor].pin;
    return (pin == kAnyNode || pin == node) &&
           Selects(actors_[actor].label_selector(), nodes_[node].labels());
  }

  absl::Status CheckSomeNodeFits(int actor) const {
    constexpr int kMostNodesShown = 8;
    const v1::ActorDef& def = actors_[actor];
    if (def.label_selector().empty()) return absl::OkStatus();
    std::vector<std::string> found;
    for (int node = 0; node < nodes_.size(); ++node) {
      if (Fits(actor, node)) return absl::OkStatus();
      if (found.size() == kMostNodesShown ||
          !(def.node().empty() || def.node() == nodes_[node].name()))
        continue;
      const std::string labels = FormatLabels(nodes_[node].labels());
      found.push_back(absl::StrCat("node ", Quote(nodes_[node].name()), " has ",
                                   labels.empty() ? "no labels" : labels));
    }
    return BadGraph(FieldPath(PathOf(actor), "label_selector"), Quote(def.name()),
                    " needs a node with ", FormatLabels(def.label_selector()), ", but ",
                    absl::StrJoin(found, "; "),
                    ". `daglaned --label KEY=VALUE` gives a node labels.");
  }

  void SortHardestFirst(std::vector<int>& actors) const {
    std::ranges::sort(actors, {}, [&](int actor) {
      const GpuDemand& demand = assignments_[actor].demand;
      return std::tuple(demand.ids.empty(), -demand.total(), actor);
    });
  }

  // How much `actor` would rather not be on a GPU.
  int Aversion(int actor, int node, int gpu) const {
    int aversion = named_gpus_.contains(gpu) ? 1 : 0;
    for (const Traffic* pair : assignments_[actor].hinted) {
      const Assignment& peer = assignments_[pair->a == actor ? pair->b : pair->a];
      if (peer.node == node && !peer.gpus.empty() && peer.gpus[0] == gpu) {
        aversion += pair->same_gpu ? -4 : 4;
      } else if (pair->same_gpu && peer.node == kAnyNode &&
                 pools_[node].free(gpu) < assignments_[actor].demand.share + peer.demand.share) {
        aversion += 2;
      }
    }
    return aversion;
  }

  // Places all of `actors` on `node`, or none.
  bool TryPlace(std::span<const int> actors, int node) {
    if (!std::ranges::all_of(actors, [&](int actor) { return Fits(actor, node); })) return false;
    for (size_t i = 0; i < actors.size(); ++i) {
      Assignment& assignment = assignments_[actors[i]];
      std::optional<std::vector<int>> gpus = pools_[node].Claim(
          assignment.demand, [&](int gpu) { return Aversion(actors[i], node, gpu); });
      if (!gpus) {
        for (const int seated : actors.first(i)) Unplace(assignments_[seated]);
        return false;
      }
      assignment.node = node;
      assignment.gpus = *std::move(gpus);
    }
    return true;
  }

  void Unplace(Assignment& assignment) {
    for (const int gpu : assignment.gpus)
      pools_[assignment.node].Adjust(gpu, assignment.demand.share);
    assignment.node = kAnyNode;
    assignment.gpus.clear();
  }

  bool TryPlaceAnywhere(std::span<const int> actors) {
    for (int node = 0; node < nodes_.size(); ++node) {
      if (TryPlace(actors, node)) return true;
    }
    return false;
  }

  void PlaceGroups() {
    std::vector<ActorGroup> groups;
    for (int actor = 0; actor < actors_.size(); ++actor) {
      const Assignment& assignment = assignments_[actor];
      groups.push_back(
          {{actor}, assignment.node, assignment.node == kAnyNode ? assignment.demand.total() : 0});
    }
    std::vector<int64_t> room(pools_.size());
    std::ranges::transform(pools_, room.begin(), &GpuPool::total_free);
    groups = JoinGroups(std::move(groups), traffic_, room);
    std::ranges::stable_sort(groups, {}, [](const ActorGroup& group) {
      return std::pair(group.node == kAnyNode, -group.demand);
    });
    for (ActorGroup& group : groups) {
      std::erase_if(group.actors, [&](int actor) { return assignments_[actor].node != kAnyNode; });
      SortHardestFirst(group.actors);
      if (group.node == kAnyNode || !TryPlace(group.actors, group.node))
        TryPlaceAnywhere(group.actors);
    }
  }

  absl::Status PlaceAlone(int actor) {
    const Assignment& assignment = assignments_[actor];
    const std::span<const int> alone(&actor, 1);
    if (assignment.node != kAnyNode) return absl::OkStatus();
    if (assignment.pin == kAnyNode ? TryPlaceAnywhere(alone) : TryPlace(alone, assignment.pin)) {
      return absl::OkStatus();
    }
    return TooFewGpus(actor);
  }

  absl::Status TooFewGpus(int actor) const {
    const Assignment& assignment = assignments_[actor];
    const GpuDemand& demand = assignment.demand;
    auto gpus = [](int64_t share) { return static_cast<double>(share) / kWholeGpu; };
    const int node = std::ranges::max(std::views::iota(0, nodes_.size()), {}, [&](int each) {
      return std::pair(Fits(actor, each), pools_[each].total_free());
    });
    const GpuPool& pool = pools_[node];

    std::string wanted = demand.share == kWholeGpu
                             ? Count(demand.count, "GPU")
                             : absl::StrCat(gpus(demand.total()), " of a GPU");
    std::string found =
        absl::StrCat(Count(pool.size(), "GPU"), " with ", gpus(pool.total_free()), " free");
    for (const int id : demand.ids) {
      if (id < pool.size() && pool.free(id) >= demand.share) continue;
      wanted = absl::StrCat(demand.share == kWholeGpu ? "all" : absl::StrCat(gpus(demand.share)),
                            " of GPU ", id);
      found = id < pool.size() ? absl::StrCat(gpus(pool.free(id)), " of that one free")
                               : "only " + Count(pool.size(), "GPU");
    }
    const std::string& why = nodes_[node].why_no_gpus();
    return BadGraph(
        PathOf(actor), Quote(actors_[actor].name()), " asks for ", wanted,
        assignment.pin == kAnyNode && nodes_.size() > 1 ? ", but no node has room:" : ", but",
        " node ", Quote(nodes_[node].name()), " has ", pool.size() == 0 ? "no GPU" : found,
        pool.size() == 0 ? (why.empty() ? "." : ": " + Printable(why) + ".")
                         : ". Ask for less, or let actors share a GPU with a fractional num_gpus.");
  }

  bool is_lone_actor_;
  const google::protobuf::RepeatedPtrField<v1::ActorDef>& actors_;
  const google::protobuf::RepeatedPtrField<v1::Node>& nodes_;
  const std::vector<v1::Placement>& residents_;
  std::span<const Traffic> traffic_;
  absl::flat_hash_map<std::string_view, int> node_positions_;
  // The positions that some actor's gpu_ids name, which others avoid.
  absl::flat_hash_set<int> named_gpus_;
  std::vector<GpuPool> pools_;
  std::vector<Assignment> assignments_;
};

}  // namespace

absl::Status PlaceActors(const ValidatedGraph& graph, const Environment& environment,
                         v1::Plan& plan) {
  plan.set_client_node(environment.cluster.nodes(0).name());
  const std::vector<Traffic> traffic = MeasureTraffic(graph);
  absl::Status status;
  for (const bool follow_edges : {true, false}) {
    ActorPlacer placer(graph, environment, traffic);
    status = placer.Place(follow_edges);
    if (status.ok()) {
      placer.Record(plan);
      break;
    }
  }
  return status;
}

}  // namespace daglane::scheduler
