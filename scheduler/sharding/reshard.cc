#include "scheduler/sharding/reshard.h"

#include <algorithm>
#include <map>
#include <set>

namespace daglane::scheduler::sharding {
namespace {

// Fills in the rest of a step whose axes and layouts are set.
void Appraise(CommSpec& step, const Operand& tensor, const Mesh& mesh, const Costs& costs) {
  const double ranks =
      step.first_axis == step.last_axis ? mesh.sizes[step.first_axis] : mesh.size();
  const double input = tensor.Bytes(step.from, mesh);
  step.price.elements = tensor.Elements(step.to, mesh);
  if (step.join_dim() == ShardingSpec::kWhole) return;
  const bool sums = step.join_dim() == ShardingSpec::kPartial;
  step.bytes = (ranks - 1) * input;
  if (step.split_dim() == ShardingSpec::kWhole) {
    step.collective = sums ? CollectiveOp::kAllReduce : CollectiveOp::kAllGather;
    if (sums) step.bytes = 2 * step.bytes / ranks;
  } else {
    step.collective = sums ? CollectiveOp::kReduceScatter : CollectiveOp::kAllToAll;
    step.bytes /= ranks;
  }
  step.price.seconds = costs.collective + (costs.byte * step.bytes);
}

std::vector<CommSpec> StepsFrom(const ShardingSpec& from, const Operand& tensor, const Mesh& mesh,
                                const Costs& costs) {
  std::vector<CommSpec> steps;
  for (const auto& [first, last] : {std::pair(0, 0), std::pair(1, 1), std::pair(0, 1)}) {
    const int state = from.axes[first];
    if (state != from.axes[last]) continue;
    for (int next = ShardingSpec::kWhole; next < std::ssize(tensor.shape); ++next) {
      // Axis 1 cuts within the blocks of axis 0, so axis 0 alone cannot touch its dimension.
      const bool nested =
          last == 0 && from.axes[1] >= 0 && (from.axes[1] == state || from.axes[1] == next);
      CommSpec step{.first_axis = first, .last_axis = last, .from = from, .to = from};
      step.to.axes[first] = step.to.axes[last] = next;
      if (next == state || nested || !step.to.LocalShape(tensor.shape, mesh)) continue;
      Appraise(step, tensor, mesh, costs);
      steps.push_back(step);
    }
  }
  return steps;
}

}  // namespace

std::vector<int> CommSpec::GroupOf(int rank, const Mesh& mesh) const {
  const int other_axis = 1 - first_axis;
  std::vector<int> group;
  for (int peer = 0; peer < mesh.size(); ++peer) {
    if (first_axis != last_axis ||
        mesh.Coordinate(peer, other_axis) == mesh.Coordinate(rank, other_axis))
      group.push_back(peer);
  }
  return group;
}

// Dijkstra's search over the layouts.
std::optional<std::vector<CommSpec>> Reshard(const Operand& tensor,
                                             std::span<const ShardingSpec> held,
                                             const ShardingSpec& wanted, const Mesh& mesh,
                                             const Costs& costs) {
  struct Path {
    double weight = 0;
    std::vector<CommSpec> steps;
  };
  if (std::ranges::count(held, wanted) != 0) return std::vector<CommSpec>();
  std::map<ShardingSpec, Path> best;
  std::set<std::pair<double, ShardingSpec>> queue;
  for (const ShardingSpec& start : held) {
    best[start] = {};
    queue.emplace(0, start);
  }
  while (!queue.empty()) {
    const ShardingSpec here = queue.extract(queue.begin()).value().second;
    const Path& path = best.at(here);
    if (here == wanted) return path.steps;
    for (const CommSpec& step : StepsFrom(here, tensor, mesh, costs)) {
      const double weight = path.weight + step.price.weight();
      const auto [known, is_new] = best.try_emplace(step.to);
      if (!is_new && known->second.weight <= weight) continue;
      queue.erase({known->second.weight, step.to});
      queue.emplace(weight, step.to);
      known->second = {weight, path.steps};
      known->second.steps.push_back(step);
    }
  }
  return std::nullopt;
}

bool Covers(const ShardingSpec& layout, const ShardingSpec& part) {
  for (int axis = 0; axis < kMeshAxes; ++axis) {
    const bool sliced = layout.axes[axis] == ShardingSpec::kWhole && part.axes[axis] >= 0;
    if (!sliced && layout.axes[axis] != part.axes[axis]) return false;
    if (sliced && axis == 0 && part.axes[0] == layout.axes[1]) return false;
  }
  return true;
}

}  // namespace daglane::scheduler::sharding
