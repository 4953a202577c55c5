#include "absl/strings/ascii.h"
#include "scheduler/passes/passes.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::scheduler {
namespace {

void AddCut(const Cut& cut, v1::Cut& out) {
  out.set_dim(cut.dim);
  out.set_index(cut.index);
  out.set_count(cut.count);
}

std::string OpName(const GraphTask& task) {
  if (task.prelude != GraphTask::Prelude::kNone)
    return task.prelude == GraphTask::Prelude::kReady ? "ready" : "choose";
  if (task.cut) return "slice";
  if (task.result_dtype && task.op->op == Op::kIdentity) return "convert";
  if (IsCoalesce(*task.def)) return "coalesce";
  if (task.op != nullptr) return std::string(task.op->name);
  if (task.collective) return std::string(kCollectiveNames[static_cast<size_t>(*task.collective)]);
  return absl::AsciiStrToLower(task.def->op());
}

void AddValue(const GraphValue& value, v1::PlannedValue& out) {
  out.set_name(value.name);
  out.set_origin(value.origin);
  out.set_source(value.source);
  out.set_once(value.once);
  if (value.hint != nullptr) *out.mutable_hint() = *value.hint;
  for (const Cut& cut : value.cuts) AddCut(cut, *out.add_cuts());
  if (value.type.plain) return;
  if (value.type.dtype) out.set_dtype(static_cast<v1::Dtype>(*value.type.dtype));
  if (const std::optional<Shape>& shape = value.type.shape) {
    out.mutable_shape()->mutable_dims()->Assign(shape->begin(), shape->end());
  }
}

void AddTask(const GraphTask& task, v1::PlannedTask& out) {
  out.set_name(task.name());
  out.set_actor(task.actor);
  task.is_call() && task.prelude == GraphTask::Prelude::kNone ? out.set_method(task.def->method())
                                                              : out.set_op(OpName(task));
  out.set_control(task.control);
  if (const v1::MethodDef* settings = task.settings.get()) {
    out.set_batch(settings->batch());
    out.set_max_wait_seconds(settings->max_wait_seconds());
    out.set_latest(settings->latest());
    out.set_generator(settings->generator());
  }
  if (task.cut) AddCut(*task.cut, *out.mutable_cut());
  if (task.result_dtype) out.mutable_attrs()->set_int_value(static_cast<int>(*task.result_dtype));
  out.set_chained(task.chained);
  if (task.fold) *out.mutable_fold() = *task.fold;
  out.mutable_args()->Assign(task.args.begin(), task.args.end());
  out.mutable_keywords()->Assign(task.keywords.begin(), task.keywords.end());
  for (int i = 0; i < task.num_results; ++i) out.add_results(task.first_result + i);
  if (task.dim) out.set_dim(*task.dim);
}

}  // namespace

absl::Status LowerToPlan(const ValidatedGraph& graph, const Environment& /*environment*/,
                         v1::Plan& plan) {
  plan.set_name(graph.def->name());
  for (const GraphValue& value : graph.values) AddValue(value, *plan.add_values());
  for (const GraphTask& task : graph.tasks) AddTask(task, *plan.add_tasks());
  for (int i = 0; i < graph.def->inputs_size(); ++i) plan.add_inputs(i);
  plan.mutable_outputs()->Assign(graph.outputs.begin(), graph.outputs.end());
  plan.mutable_copied_outputs()->Assign(graph.copied_outputs.begin(), graph.copied_outputs.end());
  *plan.mutable_options() = graph.options;
  plan.set_is_serving(graph.is_serving);
  if (graph.steps) *plan.mutable_steps() = *graph.steps;
  plan.mutable_warnings()->Assign(graph.warnings.begin(), graph.warnings.end());
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
