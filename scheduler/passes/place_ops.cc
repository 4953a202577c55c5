// Finding the very fewest channels is a multiway cut, which is NP-hard. So each cluster of unplaced
// ops is tried whole on the actors around it, and then each op alone on the actors around that.
#include <algorithm>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/partition/partitioner.h"
#include "scheduler/passes/actor_affinity.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

// These keep the time linear.
constexpr size_t kMostCandidates = 8;
constexpr int kSweeps = 2;

// Knows what the graph's edges cost while its tasks move.
class OpPlacer {
 public:
  OpPlacer(ValidatedGraph& graph, const v1::Plan& plan)
      : graph_(graph), plan_(plan), reach_(graph.values.size()) {
    for (const GraphTask& task : graph.tasks) {
      for (const int arg : task.args) Read(arg, task.actor, 1);
    }
    for (const int output : graph.outputs) Read(output, kClient, 1);
  }

  // Moves all of `tasks` to one actor, if that is cheaper than where they are.
  void Improve(std::span<const int> tasks) {
    std::vector<int> before(tasks.size());
    std::ranges::transform(tasks, before.begin(),
                           [&](int task) { return graph_.tasks[task].actor; });
    std::optional<int> best;
    Cost least = cost_;
    for (const int actor : Neighbours(tasks)) {
      for (const int task : tasks) Move(graph_.tasks[task], actor);
      if (cost_ < least) std::tie(least, best) = std::tuple(cost_, actor);
    }
    for (size_t i = 0; i < tasks.size(); ++i)
      Move(graph_.tasks[tasks[i]], best.value_or(before[i]));
  }

 private:
  // Channels, then their readers, then the kibibytes in them.
  using Cost = std::array<int64_t, 3>;

  struct Reach {
    // How many times each actor reads it, and how many actors on each node do.
    std::map<int, int> actors;
    absl::flat_hash_map<std::string_view, int> nodes;
  };

  // Those that touch the most of their values.
  std::vector<int> Neighbours(std::span<const int> tasks) const {
    std::map<int, int> votes;
    auto vote = [&](int value) {
      if (graph_.values[value].is_result()) ++votes[graph_.values[value].writer];
      for (const auto& [actor, reads] : reach_[value].actors | std::views::take(kMostCandidates))
        ++votes[actor];
    };
    for (const int task : tasks) {
      std::ranges::for_each(graph_.tasks[task].args, vote);
      vote(graph_.tasks[task].first_result);
    }
    votes.erase(kClient);
    std::vector<int> actors(votes.size());
    std::ranges::copy(std::views::keys(votes), actors.begin());
    std::ranges::stable_sort(actors, std::greater(), [&](int actor) { return votes.at(actor); });
    actors.resize(std::min(actors.size(), kMostCandidates));
    return actors;
  }

  void Move(GraphTask& task, int actor) {
    for (const int arg : task.args) {
      Read(arg, task.actor, -1);
      Read(arg, actor, 1);
    }
    Charge(task.first_result, -1);
    graph_.values[task.first_result].writer = task.actor = actor;
    Charge(task.first_result, 1);
  }

  void Read(int value, int actor, int change) {
    if (graph_.values[value].is_constant()) return;
    auto count = [change](auto& counts, const auto& key) {
      const int now = counts[key] += change;
      if (now == 0) counts.erase(key);
      return now == 0 || now == change;
    };
    Charge(value, -1);
    if (count(reach_[value].actors, actor)) count(reach_[value].nodes, NodeOf(plan_, actor));
    Charge(value, 1);
  }

  // A value has a channel for each node on which another than its writer reads it.
  void Charge(int value, int sign) {
    const Reach& reach = reach_[value];
    const int writer = graph_.values[value].writer;
    const bool own = reach.actors.contains(writer);
    const bool alone = own && reach.nodes.at(NodeOf(plan_, writer)) == 1;
    const int64_t channels = std::ssize(reach.nodes) - (alone ? 1 : 0);
    cost_[0] += sign * channels;
    cost_[1] += sign * (std::ssize(reach.actors) - (own ? 1 : 0));
    cost_[2] += sign * channels *
                static_cast<int64_t>(std::min(GuessBytes(graph_.values[value]), 1e12) / 1024);
  }

  ValidatedGraph& graph_;
  const v1::Plan& plan_;
  std::vector<Reach> reach_;
  Cost cost_{};
};

// The unplaced ops that edges join.
std::vector<std::vector<int>> Clusters(const ValidatedGraph& graph) {
  std::vector<Vertex> vertices(graph.tasks.size());
  for (size_t i = 0; i < vertices.size(); ++i) {
    if (!graph.tasks[i].is_unplaced) continue;
    vertices[i].backend = 0;
    for (const int arg : graph.tasks[i].args) {
      if (graph.values[arg].is_result()) vertices[i].inputs.push_back(graph.values[arg].task);
    }
  }
  return Partition(vertices, {.vertical = true}).Partitions();
}

}  // namespace

absl::Status PlaceOps(ValidatedGraph& graph, const Environment& /*environment*/, v1::Plan& plan) {
  if (std::ranges::none_of(graph.tasks, &GraphTask::is_unplaced)) return absl::OkStatus();
  const std::vector<std::vector<int>> clusters = Clusters(graph);
  OpPlacer placer(graph, plan);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (const std::vector<int>& cluster : clusters) {
      placer.Improve(cluster);
      for (const int& task : std::views::reverse(cluster)) placer.Improve({&task, 1});
    }
  }
  FindReaders(graph);
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
