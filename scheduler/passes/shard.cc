// Each mesh is solved by itself, and what passes from one to another is whole.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/ir/topological_order.h"
#include "scheduler/passes/passes.h"
#include "scheduler/sharding/emitter.h"

namespace daglane::scheduler {
namespace {

// Round figures for one core or a data-centre GPU in float32, and for shared memory, PCIe and
// 10-gigabit Ethernet.
sharding::Costs DefaultCosts(const v1::Plan& plan, std::span<const int> actors) {
  const bool on_gpus =
      std::ranges::none_of(actors, [&](int actor) { return GpuOf(plan, actor).empty(); });
  const bool on_one_node = std::ranges::all_of(
      actors, [&](int actor) { return NodeOf(plan, actor) == NodeOf(plan, actors[0]); });
  const double multiply_add = on_gpus ? 1e-13 : 2.5e-11;
  if (!on_one_node) return {multiply_add, 1e-4, 1e-9};
  return on_gpus ? sharding::Costs{multiply_add, 2e-5, 5e-11}
                 : sharding::Costs{multiply_add, 5e-6, 2e-10};
}

sharding::Costs CompleteCosts(const sharding::Costs& defaults, v1::MeshCosts& costs) {
  if (!costs.has_multiply_add()) costs.set_multiply_add(defaults.multiply_add);
  if (!costs.has_collective()) costs.set_collective(defaults.collective);
  if (!costs.has_byte()) costs.set_byte(defaults.byte);
  return {costs.multiply_add(), costs.collective(), costs.byte()};
}

// Blames the first task up to which there is no solution.
absl::Status Unsolvable(const ValidatedGraph& graph, const sharding::MeshProblem& mesh_problem) {
  const auto steps = std::views::iota(size_t{1}, mesh_problem.tasks.size());
  const auto solved = std::ranges::partition_point(steps, [&](size_t count) {
    sharding::Problem start = mesh_problem.problem;
    start.operations.resize(count);
    return sharding::Solve(start).has_value();
  });
  const GraphTask& task =
      graph.tasks[mesh_problem.tasks[std::ranges::distance(steps.begin(), solved)]];
  return BadGraph(ItemPath("tasks", task.source), Quote(task.name()),
                  " asks for a partial sum where no strategy gives one.");
}

absl::StatusOr<sharding::Solution> SolveWithin(const ValidatedGraph& graph, const v1::MeshDef& mesh,
                                               const sharding::MeshProblem& mesh_problem) {
  const std::string path = ItemPath("meshes", mesh_problem.mesh);
  const double budget =
      mesh.has_memory_budget() ? static_cast<double>(mesh.memory_budget()) : HUGE_VAL;
  std::optional<sharding::Solution> solution = sharding::Solve(mesh_problem.problem, budget);
  if (!solution) return Unsolvable(graph, mesh_problem);
  if (solution->bytes <= budget) return *std::move(solution);
  return BadGraph(path + ".memory_budget", "the weights on ", Quote(mesh.name()), " do not fit in ",
                  mesh.memory_budget(),
                  " bytes for each actor. The smallest budget that would do is ",
                  std::llround(solution->bytes), ".");
}

// The limit on values bounds the tasks too, since each has a result.
absl::Status CheckSize(const ValidatedGraph& graph, const sharding::MeshProblem& mesh_problem) {
  const size_t more = mesh_problem.values.size() * mesh_problem.problem.mesh.size();
  if (graph.values.size() + more <= kMaxValues) return absl::OkStatus();
  return BadGraph(ItemPath("meshes", mesh_problem.mesh),
                  "once it is sharded, the graph has more than ", kMaxValues,
                  " inputs, constants and results.");
}

absl::Status CheckPinsAreUsed(const ValidatedGraph& graph) {
  std::vector<bool> on_mesh(graph.values.size());
  for (const GraphTask& task : graph.tasks) {
    if (!task.mesh) continue;
    on_mesh[task.first_result] = true;
    for (const int arg : task.args) on_mesh[arg] = true;
  }
  for (size_t i = 0; i < graph.values.size(); ++i) {
    const GraphValue& value = graph.values[i];
    if (value.layout != nullptr && !on_mesh[i] && !value.readers.empty())
      return BadGraph(value.Path() + ".layout", Quote(value.name),
                      " has a layout, but is on no mesh.");
  }
  return absl::OkStatus();
}

// The new tasks take their places in the order listed, which is that of an actor's calls.
absl::Status Replace(std::vector<GraphTask> sharded, ValidatedGraph& graph) {
  std::erase_if(graph.tasks, [](const GraphTask& task) { return task.mesh.has_value(); });
  std::ranges::move(sharded, std::back_inserter(graph.tasks));
  std::ranges::stable_sort(graph.tasks, {}, &GraphTask::source);
  RETURN_IF_ERROR(OrderTasks(graph));
  for (const GraphTask& task : DropUnusedTasks(graph)) {
    if (!task.is_call()) continue;
    return BadGraph(ItemPath("tasks", task.source), "what ", Quote(task.def->name()),
                    " returns on ", Quote(graph.def->actors(task.actor).name()),
                    " leads to no output, so its errors would be lost.");
  }
  FindReaders(graph);
  return absl::OkStatus();
}

}  // namespace

absl::Status Shard(ValidatedGraph& graph, const Environment& /*environment*/, v1::Plan& plan) {
  RETURN_IF_ERROR(CheckPinsAreUsed(graph));
  std::vector<bool> is_used(graph.meshes.size());
  for (const GraphTask& task : graph.tasks) {
    if (task.mesh) is_used[*task.mesh] = true;
  }
  std::vector<GraphTask> sharded;
  for (int index = 0; index < std::ssize(graph.meshes); ++index) {
    if (!is_used[index]) continue;
    v1::Sharding& report = *plan.add_shardings();
    v1::MeshDef& mesh = *report.mutable_mesh() = graph.def->meshes(index);
    if (mesh.shape().empty()) mesh.add_shape(mesh.actors_size());
    const sharding::Costs costs =
        CompleteCosts(DefaultCosts(plan, graph.meshes[index]), *mesh.mutable_costs());
    ASSIGN_OR_RETURN(const sharding::MeshProblem mesh_problem,
                     sharding::BuildProblem(graph, index, costs));
    RETURN_IF_ERROR(CheckSize(graph, mesh_problem));
    ASSIGN_OR_RETURN(const sharding::Solution solution, SolveWithin(graph, mesh, mesh_problem));
    std::ranges::move(sharding::Emit(mesh_problem, solution, graph, report),
                      std::back_inserter(sharded));
  }
  return sharded.empty() ? absl::OkStatus() : Replace(std::move(sharded), graph);
}

}  // namespace daglane::scheduler
