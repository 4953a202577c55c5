#include "scheduler/ir/graph.h"

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"

namespace daglane::scheduler {

std::string GraphValue::Path() const {
  return ItemPath(is_result() ? "tasks" : is_constant() ? "constants" : "inputs", source);
}

void FindReaders(ValidatedGraph& graph) {
  for (GraphValue& value : graph.values) value.readers.clear();
  absl::flat_hash_set<std::pair<int, int>> seen;
  for (const GraphTask& task : graph.tasks) {
    for (const int arg : task.args) {
      GraphValue& value = graph.values[arg];
      if (!value.is_constant() && !IsFusedWith(graph, task, arg) &&
          seen.emplace(arg, task.actor).second) {
        value.readers.push_back(task.actor);
      }
    }
  }
  for (const int output : graph.outputs) graph.values[output].readers.push_back(kClient);
  for (const GraphTask& task : graph.tasks) {
    for (const int arg : task.args) {
      if (!IsFusedWith(graph, task, arg) || !seen.emplace(arg, task.actor).second) continue;
      graph.values[arg].readers.push_back(task.actor);
      graph.values[arg].stays_in_partition = true;
    }
  }
}

}  // namespace daglane::scheduler
