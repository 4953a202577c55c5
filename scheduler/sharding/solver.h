// Chooses the strategies that take the least time within a memory budget.
#pragma once

#include <limits>

#include "scheduler/sharding/cost_model.h"

namespace daglane::scheduler::sharding {

struct Solution {
  // For each operation, the position of its strategy.
  std::vector<int> choices;
  double seconds = 0;
  // Of weights, on each actor.
  double bytes = 0;
  // False if there were too many possibilities to try all.
  bool is_optimal = true;
};

// The fastest solution within the budget, or if none fits, the one that needs the least memory.
// Nothing if the pins cannot be met. The effort is bounded, whatever the size of the problem.
std::optional<Solution> Solve(const Problem& problem,
                              double budget = std::numeric_limits<double>::infinity());

}  // namespace daglane::scheduler::sharding
