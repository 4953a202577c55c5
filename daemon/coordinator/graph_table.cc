#include "daemon/coordinator/graph_table.h"

#include <ranges>

namespace daglane::daemon {

absl::StatusOr<GraphPtr> GraphTable::Find(std::string_view name, uint32_t instance) const {
  GraphPtr graph = Current(name);
  if (graph != nullptr && (instance == 0 || instance == graph->instance())) return graph;
  if (graph != nullptr && graph->version() > 1)
    return absl::CancelledError("graph " + Quote(name) +
                                " was torn down, or replaced by one with other inputs or outputs. "
                                "Find it by its name again.");
  if (instance != 0) return absl::CancelledError("graph " + Quote(name) + " was torn down.");
  return absl::NotFoundError(
      absl::StrCat("there is no graph called ", Quote(name), ".",
                   Suggest(name, std::views::keys(current_), std::identity())));
}

GraphPtr GraphTable::Current(std::string_view name) const {
  const auto found = current_.find(name);
  return found != current_.end() ? found->second : nullptr;
}

std::vector<GraphPtr> GraphTable::All() const {
  const auto graphs = std::views::values(current_);
  return {graphs.begin(), graphs.end()};
}

std::vector<GraphPtr> GraphTable::Versions(std::string_view name) const {
  std::vector<GraphPtr> versions;
  auto add = [&](const auto& graphs) {
    const auto [begin, end] = name.empty() ? std::pair(graphs.begin(), graphs.end())
                                           : graphs.equal_range(std::string(name));
    for (auto each = begin; each != end; ++each) versions.push_back(each->second);
  };
  add(draining_);
  add(candidates_);
  add(current_);
  return versions;
}

GraphPtr GraphTable::Activate(const GraphPtr& graph) {
  activated_.insert(graph->name());
  GraphPtr replaced = std::exchange(current_[graph->name()], graph);
  if (replaced == graph) {
    replaced = nullptr;
  } else {
    candidates_.erase(graph->name());
  }
  if (replaced != nullptr) {
    replaced->GiveWayTo(*graph);
    draining_.emplace(graph->name(), replaced);
  }
  const absl::StatusOr<std::shared_ptr<ExecutionQueue>> queue = graph->queue();
  queue.ok() ? gate_->AddQueue(graph->name(), graph->instance(), *queue)
             : gate_->RemoveQueue(graph->name());
  return replaced;
}

bool GraphTable::Remove(const GraphPtr& graph) {
  if (Current(graph->name()) == graph) {
    gate_->RemoveQueue(graph->name());
    activated_.erase(graph->name());
    return current_.erase(graph->name()) != 0;
  }
  auto is_it = [&](const auto& entry) { return entry.second == graph; };
  return std::erase_if(candidates_, is_it) + std::erase_if(draining_, is_it) != 0;
}

}  // namespace daglane::daemon
