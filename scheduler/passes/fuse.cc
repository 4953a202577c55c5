// Partitions the whole graph at once, with each actor as a backend for its built-in ops. Done for
// each actor apart, the partitions could form a cycle together.
#include <algorithm>

#include "core/base/status.h"
#include "scheduler/ir/topological_order.h"
#include "scheduler/partition/partitioner.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

// The tasks as vertices, of which a meeting is one. An actor's call order counts as edges.
struct Skeleton {
  explicit Skeleton(const ValidatedGraph& graph) {
    std::vector<std::optional<int>> last_call(graph.def->actors_size());
    vertex_of.reserve(graph.tasks.size());
    for (std::optional<int> meeting; const GraphTask& task : graph.tasks) {
      if (!task.meeting || task.meeting != meeting) vertices.emplace_back();
      meeting = task.meeting;
      vertex_of.push_back(static_cast<int>(vertices.size()) - 1);
      std::vector<int>& inputs = vertices.back().inputs;
      for (const int arg : task.args) {
        if (graph.values[arg].is_result()) inputs.push_back(vertex_of[graph.values[arg].task]);
      }
      if (!task.is_call()) continue;
      if (const std::optional<int> before = std::exchange(last_call[task.actor], vertex_of.back()))
        inputs.push_back(*before);
    }
  }

  // The group of each task.
  template <class BackendOf>
  std::vector<int> Group(const ValidatedGraph& graph, bool vertical, const BackendOf& backend_of) {
    for (size_t i = 0; i < graph.tasks.size(); ++i)
      vertices[vertex_of[i]].backend = backend_of(graph.tasks[i]);
    const Partitioning partitioning = Partition(vertices, {.vertical = vertical});
    std::vector<int> groups(graph.tasks.size());
    std::ranges::transform(vertex_of, groups.begin(), [&](int v) { return partitioning.group[v]; });
    return groups;
  }

  std::vector<Vertex> vertices;
  std::vector<int> vertex_of;
};

// A promise in a hint is checked before anything reads the value, so it needs the whole value.
bool CanChain(const ValidatedGraph& graph, const GraphTask& task) {
  const v1::TransportHint* hint = graph.values[task.first_result].hint;
  return task.op != nullptr && IsElementwise(task.op->op) && !task.result_dtype &&
         task.def->when().empty() &&
         (hint == nullptr || !(hint->static_shape() || hint->direct_return()));
}

// Keeps the order valid, with each chain's tasks side by side.
void GatherChains(std::span<const int> chains, ValidatedGraph& graph) {
  std::vector<std::pair<int, size_t>> order(chains.size());
  for (size_t i = 0; i < chains.size(); ++i) order[i] = {chains[i], i};
  std::ranges::sort(order);
  std::vector<GraphTask> tasks;
  tasks.reserve(order.size());
  for (int last = -1; const auto& [chain, index] : order) {
    GraphTask& task = tasks.emplace_back(std::move(graph.tasks[index]));
    task.chained = std::exchange(last, chain) == chain && task.op != nullptr;
  }
  graph.tasks = std::move(tasks);
}

}  // namespace

absl::Status Fuse(ValidatedGraph& graph, const Environment& /*environment*/, v1::Plan& /*plan*/) {
  const v1::GraphOptions::Fusion fusion = graph.options.fusion();
  // A serving graph runs each task as soon as it can, and so not in partitions.
  if (fusion == v1::GraphOptions::FUSION_OFF || graph.is_serving ||
      std::ranges::none_of(graph.tasks, &GraphTask::op))
    return absl::OkStatus();
  Skeleton skeleton(graph);
  const std::vector<int> partitions = skeleton.Group(
      graph, fusion == v1::GraphOptions::FUSION_VERTICAL,
      [](const GraphTask& task) { return task.op != nullptr ? task.actor : kUnsupported; });
  for (size_t i = 0; i < partitions.size(); ++i) {
    if (graph.tasks[i].op != nullptr) graph.tasks[i].partition = partitions[i];
  }
  const std::vector<int> chains =
      skeleton.Group(graph, /*vertical=*/true, [&](const GraphTask& task) {
        return CanChain(graph, task) ? task.partition.value_or(kUnsupported) : kUnsupported;
      });
  GatherChains(chains, graph);
  RETURN_IF_ERROR(OrderTasks(graph));
  FindReaders(graph);
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
