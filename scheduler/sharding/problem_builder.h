// From the tasks on one mesh to the problem of sharding them.
#pragma once

#include "scheduler/ir/graph.h"
#include "scheduler/sharding/problem.h"

namespace daglane::scheduler::sharding {

struct MeshProblem {
  // The mesh's position in the graph.
  int mesh = 0;
  Problem problem;
  // The graph's value for each variable, and its task for each operation.
  std::vector<int> values;
  std::vector<int> tasks;
};

// Fails if a value's type is not known well enough, or a pin does not suit it.
absl::StatusOr<MeshProblem> BuildProblem(const ValidatedGraph& graph, int mesh, const Costs& costs);

}  // namespace daglane::scheduler::sharding
