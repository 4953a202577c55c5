// From a solution to ordinary tasks and collectives.
#pragma once

#include "scheduler/sharding/problem_builder.h"
#include "scheduler/sharding/solver.h"

namespace daglane::scheduler::sharding {

// Returns the tasks that take the place of the mesh's, and adds their values and meetings to the
// graph. A value that is read outside the mesh stays the same value, and its first actor makes it.
// `report` gets the choices and their costs.
std::vector<GraphTask> Emit(const MeshProblem& mesh_problem, const Solution& solution,
                            ValidatedGraph& graph, v1::Sharding& report);

}  // namespace daglane::scheduler::sharding
