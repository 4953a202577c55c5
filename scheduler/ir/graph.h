// A graph that has passed validation: names are resolved to positions, there is no cycle, and every
// task leads to an output.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "core/ops/collective_spec.h"
#include "core/ops/shape_inference.h"
#include "core/value/shard_slice.h"
#include "core/value/value_type.h"
#include "daglane/v1/graph.pb.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

struct GraphValue {
  std::string name;
  v1::PlannedValue::Origin origin = v1::PlannedValue::ORIGIN_UNSPECIFIED;
  // The position of its input, constant or task in the GraphDef.
  int source = 0;
  // For a result, the position of its task.
  int task = 0;
  // The actor that makes it. Means nothing for a constant.
  int writer = kClient;
  // The actors that read it, each once, and kClient if it is an output. Empty for a constant.
  std::vector<int> readers;
  // Its writer is its last reader, and reads it only in the partition that makes it.
  bool stays_in_partition = false;
  ValueType type;
  // Null if it has none.
  const v1::TransportHint* hint = nullptr;
  // The position in the GraphDef of the communicator that the hint names.
  std::optional<int> communicator;
  // Null unless it is pinned.
  const v1::Layout* layout = nullptr;
  // For a shard of a constant.
  std::vector<Cut> cuts;
  bool once = false;

  bool is_constant() const { return origin == v1::PlannedValue::ORIGIN_CONSTANT; }
  bool is_result() const { return origin == v1::PlannedValue::ORIGIN_TASK; }

  // The path of the input, constant or task that defines it.
  std::string Path() const;
};

// Tasks that wait for each other as they run: the ranks of one group of a collective, or one call
// of each member of a GroupDef.
struct GraphMeeting {
  // In rank order.
  std::vector<int> actors;
  // Unless they are calls.
  std::optional<Collective> collective;
  v1::Value attrs;
  // The position in the GraphDef of the communicator that runs the collective, if one is supplied.
  std::optional<int> communicator;
};

// A collective has one for each rank, and so has a task on a mesh once it is sharded.
struct GraphTask {
  // For an actor that follows from the first argument, until that is known.
  static constexpr int kAsItsArgument = -2;

  // The two that scheduler/passes/plan_serving.cc adds before a meeting.
  enum class Prelude : uint8_t { kNone, kReady, kChoose };

  // A rank is ready only after the actor's earlier calls, so that counts as one.
  bool is_call() const {
    return op == nullptr && !collective && def->has_method() && prelude != Prelude::kChoose;
  }
  // The arguments that its callee gets.
  std::span<const int> operands() const {
    return std::span(args).first(args.size() - (control != v1::PlannedTask::CONTROL_NONE ? 1 : 0));
  }
  // That of its result, where one TaskDef has several GraphTasks.
  std::string_view name() const { return own_name.empty() ? def->name() : own_name; }

  const v1::TaskDef* def = nullptr;
  // Its position in the GraphDef.
  int source = 0;
  int actor = 0;
  // While either is set, `actor` is a guess: the mesh's first, or that of an argument.
  std::optional<int> mesh;
  bool is_unplaced = false;
  // Null unless it is a built-in op. A slice is an identity with a cut, and `coalesce` counts as an
  // identity too.
  const OpSignature* op = nullptr;
  std::optional<Cut> cut;
  // For a built-in op, in place of the dtype that its rules give. An identity then converts.
  std::optional<DType> result_dtype;
  std::optional<int> partition;
  // It shares one pass over memory with the task before it.
  bool chained = false;
  std::optional<CollectiveOp> collective;
  std::optional<int> meeting;
  // For a fold. It is complete once the actors are placed.
  std::shared_ptr<v1::Fold> fold;
  std::string own_name;
  std::optional<int64_t> dim;
  // The positional arguments, then one for each keyword, then the one that `control` describes.
  std::vector<int> args;
  v1::PlannedTask::Control control{};
  Prelude prelude{};
  // Null unless it is a call that has some.
  std::shared_ptr<const v1::MethodDef> settings;
  // Sorted.
  std::vector<std::string> keywords;
  // Its results are consecutive values.
  int first_result = 0;
  int num_results = 1;
  // The length of the longest chain of tasks that must run before it.
  int level = 0;
  // The position at which it was listed, or the first task of its meeting or partition was.
  int lead = 0;
};

// Points into the GraphDef, which must outlive it.
struct ValidatedGraph {
  const v1::GraphDef* def = nullptr;
  // It stands for one actor that belongs to no graph, whose errors start with its own fields.
  bool is_lone_actor = false;
  // The inputs, then the constants, then the results.
  std::vector<GraphValue> values;
  // By level, and then by lead. Running them in this order is one valid execution.
  std::vector<GraphTask> tasks;
  std::vector<GraphMeeting> meetings;
  std::vector<int> outputs;
  // As in the plan.
  std::vector<int> copied_outputs;
  // The actors of each of the GraphDef's communicators, in rank order.
  std::vector<std::vector<int>> communicators;
  // The same for its groups.
  std::vector<std::vector<int>> groups;
  std::vector<std::vector<int>> meshes;
  v1::GraphOptions options;
  bool is_serving = false;
  std::optional<v1::Steps> steps;
  std::vector<std::string> warnings;
};

// Whether `task` is in the partition that makes `value`.
inline bool IsFusedWith(const ValidatedGraph& graph, const GraphTask& task, int value) {
  return task.partition && graph.values[value].is_result() &&
         graph.tasks[graph.values[value].task].partition == task.partition;
}

// Sets each value's readers from the tasks and outputs, in the order of their first use.
void FindReaders(ValidatedGraph& graph);

}  // namespace daglane::scheduler
