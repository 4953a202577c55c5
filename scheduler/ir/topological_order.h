// Finds an order in which the tasks can run, or spells out a cycle.
#pragma once

#include "absl/status/status.h"
#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

// Sets the tasks' levels and sorts them. A task follows those whose results it reads, and a method
// call follows the one that now stands before it on the same actor. The tasks of a meeting or a
// partition share one level, and end up side by side in the order that they had.
absl::Status OrderTasks(ValidatedGraph& graph);

// Removes the ordered tasks that lead to no output, and returns them. Method calls are returned but
// stay, as does all that they need, since they may have effects.
std::vector<GraphTask> DropUnusedTasks(ValidatedGraph& graph);

}  // namespace daglane::scheduler
