// The cost model. The solver compares plans by it, and the emitter follows it step for step, so the
// plan that was priced is the plan that runs.
#pragma once

#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "scheduler/sharding/problem.h"

namespace daglane::scheduler::sharding {

// A set of layouts in which the mesh has a variable, by a number of the CostModel's.
using Holdings = int;

struct Charge {
  Price price;
  // Of weights, on each actor.
  double bytes = 0;
};

// What it takes to have a variable in one more layout.
struct Supply {
  Holdings after = 0;
  Charge charge;
  // With none, it is held already or is a weight that is loaded so.
  std::vector<CommSpec> steps;
};

// A variable is resharded once for all who need one layout, and from the cheapest that is held.
class CostModel {
 public:
  using Observer = absl::FunctionRef<void(int variable, const ShardingSpec&, const Supply&)>;

  explicit CostModel(const Problem& problem);

  // Those of every variable before the first operation.
  const std::vector<Holdings>& initial() const { return initial_; }
  // The weights that are pinned.
  double pinned_bytes() const { return pinned_bytes_; }

  // Runs one operation on paper, and changes the holdings of its arguments and its result. Nothing
  // if it needs a partial sum that is not there. `observe` hears of each layout that it needs.
  std::optional<Charge> Apply(const Operation& operation, const Strategy& strategy,
                              std::span<Holdings> holdings);
  std::optional<Charge> Apply(const Operation& operation, const Strategy& strategy,
                              std::span<Holdings> holdings, Observer observe);

 private:
  Holdings Number(std::vector<ShardingSpec> layouts);
  const std::optional<Supply>& Provide(int variable, Holdings holdings, const ShardingSpec& wanted);

  const Problem& problem_;
  std::vector<Holdings> initial_;
  double pinned_bytes_ = 0;
  std::vector<std::vector<ShardingSpec>> sets_;
  absl::flat_hash_map<std::vector<ShardingSpec>, Holdings> numbers_;
  // Variables of one kind have the same supplies.
  std::vector<int> kinds_;
  absl::node_hash_map<std::tuple<int, Holdings, ShardingSpec>, std::optional<Supply>> supplies_;
};

}  // namespace daglane::scheduler::sharding
