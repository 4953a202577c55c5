#include "scheduler/validate/validate.h"

#include <algorithm>
#include <array>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"
#include "scheduler/ir/topological_order.h"
#include "scheduler/sharding/sharding_spec.h"
#include "scheduler/validate/check_fields.h"
#include "scheduler/validate/gang_tasks.h"
#include "scheduler/validate/resolve_names.h"

namespace daglane::scheduler {
namespace {

// A built-in op that leads to no output is dropped, since it is pure.
absl::Status ReportUnused(ValidatedGraph& graph) {
  for (const GraphTask& task : DropUnusedTasks(graph)) {
    if (task.is_call()) {
      return BadGraph(ItemPath("tasks", task.source), "no result of ", Quote(task.def->name()),
                      " leads to an output, so its errors would be lost. Add it to 'outputs'.");
    }
    graph.warnings.push_back(Quote(task.name()) + " leads to no output, and is left out.");
  }
  FindReaders(graph);
  for (const GraphValue& input : std::span(graph.values).first(graph.def->inputs_size())) {
    if (input.readers.empty())
      graph.warnings.push_back("Nothing reads the input " + Quote(input.name) + ".");
  }
  return absl::OkStatus();
}

absl::Status TypeConstants(const Environment& environment, ValidatedGraph& graph) {
  for (GraphValue& value : graph.values) {
    if (!value.is_constant()) continue;
    const v1::ConstantDef& constant = graph.def->constants(value.source);
    if (constant.has_value()) {
      const absl::StatusOr<Value> literal = LiteralValue(constant);
      if (!literal.ok()) return BadGraph(value.Path() + ".value", literal.status().message(), ".");
      value.type = ValueType::Of(*literal);
    } else if (const auto known = environment.file_types.find(value.name);
               known != environment.file_types.end()) {
      value.type = known->second;
    } else {
      graph.warnings.push_back(absl::StrCat("The file of ", Quote(value.name),
                                            " is not here, so its type is not checked."));
    }
  }
  return absl::OkStatus();
}

// What is known of a value that is of both types. Nothing if there can be none.
std::optional<ValueType> Intersect(ValueType a, const ValueType& b) {
  if (a.dtype && b.dtype && a.dtype != b.dtype) return std::nullopt;
  if (!a.dtype) a.dtype = b.dtype;
  if (!a.shape) a.shape = b.shape;
  if (!a.shape || !b.shape) return a;
  if (a.shape->size() != b.shape->size()) return std::nullopt;
  for (size_t axis = 0; int64_t& size : *a.shape) {
    const int64_t other = (*b.shape)[axis++];
    if (size == kAnySize) size = other;
    if (size != other && other != kAnySize) return std::nullopt;
  }
  return a;
}

absl::Status TypeCollective(std::span<const GraphTask> ranks, ValidatedGraph& graph) {
  const Collective& collective = graph.meetings[ranks[0].meeting.value()].collective.value();
  auto refuse = [&](const auto&... why) {
    return BadGraph(ItemPath("tasks", ranks[0].source), Quote(ranks[0].def->name()),
                    " cannot apply ", collective.name(), ": ", why..., ".");
  };
  ValueType common;
  for (const GraphTask& rank : ranks) {
    const GraphValue& arg = graph.values[rank.args[0]];
    std::optional<ValueType> both = Intersect(common, arg.type);
    if (!both) {
      return refuse("actor ", Quote(graph.def->actors(rank.actor).name()), " gives ",
                    arg.type.ToString(), " in ", Quote(arg.name), ", but the ranks before it give ",
                    common.ToString());
    }
    common = *std::move(both);
  }
  const absl::StatusOr<ValueType> type = collective.ResultType(common);
  if (!type.ok()) return refuse(type.status().message());
  for (const GraphTask& rank : ranks) {
    // A collective of plain numbers gives a plain number, not a tensor. So the result's type is set
    // only if the input is known to be a tensor.
    const ValueType& given = graph.values[rank.args[0]].type;
    if (!given.plain && (given.dtype || type->shape != Shape()))
      graph.values[rank.first_result].type = *type;
  }
  return absl::OkStatus();
}

// A pin that does not suit its value is left for sharding to refuse.
void TypeShards(const GraphTask& task, ValidatedGraph& graph) {
  const ValueType whole = graph.values[task.first_result].type;
  if (!task.mesh || !whole.shape) return;
  const std::vector<std::string_view> words(task.def->layout().dims().begin(),
                                            task.def->layout().dims().end());
  const absl::StatusOr<sharding::ShardingSpec> layout =
      sharding::ShardingSpec::Parse(words, whole.shape->size());
  for (int shard = 1; layout.ok() && shard < task.num_results; ++shard) {
    graph.values[task.first_result + shard].type = {
        whole.dtype,
        layout->LocalShape(*whole.shape, sharding::Mesh::Of(graph.def->meshes(*task.mesh)))};
  }
}

// The type that all of them have, or none.
ValueType CommonType(std::span<const int> values, const ValidatedGraph& graph) {
  const ValueType& first = graph.values[values[0]].type;
  auto is_same = [&](int value) {
    const ValueType& type = graph.values[value].type;
    return type.dtype == first.dtype && type.shape == first.shape && type.plain == first.plain;
  };
  return std::ranges::all_of(values, is_same) ? first : ValueType();
}

absl::Status CheckFeeds(const ValidatedGraph& graph, const v1::Steps& steps) {
  for (const v1::Steps::Feed& feed : steps.feeds()) {
    const GraphValue& input = graph.values[feed.input()];
    const GraphValue& result = graph.values[graph.outputs[feed.output()]];
    if (result.type.plain || Intersect(input.type, result.type)) continue;
    return BadGraph("repeat.feed." + input.name, "the input takes a tensor ", input.type.ToString(),
                    ", but ", Quote(result.name), " is a tensor ", result.type.ToString(), ".");
  }
  return absl::OkStatus();
}

// A built-in op's result follows from its arguments.
absl::Status TypeResults(ValidatedGraph& graph) {
  std::array<ValueType, kMaxOpArgs> args;
  for (size_t i = 0; i < graph.tasks.size(); ++i) {
    const GraphTask& task = graph.tasks[i];
    if (task.collective && (i == 0 || graph.tasks[i - 1].lead != task.lead))
      RETURN_IF_ERROR(TypeCollective(
          std::span(graph.tasks).subspan(i, graph.meetings[*task.meeting].actors.size()), graph));
    if (task.op == nullptr) {
      TypeShards(task, graph);
      continue;
    }
    if (IsCoalesce(*task.def)) {
      graph.values[task.first_result].type = CommonType(task.operands(), graph);
      continue;
    }
    std::ranges::transform(task.operands(), args.begin(),
                           [&](int arg) { return graph.values[arg].type; });
    absl::StatusOr<ValueType> type =
        ResultType(task.op->op, std::span(args).first(task.operands().size()), task.dim);
    if (!type.ok()) {
      return BadGraph(ItemPath("tasks", task.source), Quote(task.def->name()), " cannot apply ",
                      task.op->name, ": ", type.status().message(), ".");
    }
    graph.values[task.first_result].type = *std::move(type);
    TypeShards(task, graph);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ValidatedGraph> Validate(const v1::GraphDef& def, const Environment& environment) {
  ASSIGN_OR_RETURN(ValidatedGraph graph, ResolveNames(def));
  RETURN_IF_ERROR(FindMeetings(graph));
  RETURN_IF_ERROR(OrderTasks(graph));
  RETURN_IF_ERROR(ReportUnused(graph));
  RETURN_IF_ERROR(TypeConstants(environment, graph));
  RETURN_IF_ERROR(TypeResults(graph));
  if (graph.steps) RETURN_IF_ERROR(CheckFeeds(graph, *graph.steps));
  return graph;
}

}  // namespace daglane::scheduler
