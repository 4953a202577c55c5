#include "worker/calls/method_table.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "transport/gpu_staging.h"
#include "transport/telemetry/shared_counters.h"
#include "worker/control/process_groups.h"

namespace daglane::worker {
namespace {

// A method that takes any keywords has no end of signatures.
constexpr size_t kMostEntries = 1024;

}  // namespace

absl::StatusOr<const MethodTable::Entry*> MethodTable::Prepare(const stream::CallHeader& header,
                                                               std::span<Value> args) {
  for (Value& arg : args) {
    ASSIGN_OR_RETURN(arg, context_.gpu.Restore(std::move(arg)));
  }
  ASSIGN_OR_RETURN(const Entry* entry, Find(header.signature));
  if (entry->task != nullptr)
    context_.execution_order.NoteCall(entry->task->site().task, header.ticket.precedents);
  return entry;
}

Value MethodTable::Call(const Entry& entry, std::span<Value> args) {
  Value result;
  if (entry.task == nullptr) return result;
  Announced(*entry.task, [&] { entry.task->Run(/*execution=*/-1, &request_, args, {&result, 1}); });
  request_.Renew();
  return result;
}

Value MethodTable::ForCaller(Value result) const {
  if (Gpu* gpu = context_.gpu.opened())
    result = CatchErrors([&] { return ValueOrError(LeaveGpu(*gpu, std::move(result))); });
  if (IsError(result) && context_.gpu_monitor != nullptr) context_.gpu_monitor->CheckAfter(result);
  return result;
}

absl::StatusOr<const MethodTable::Entry*> MethodTable::Find(std::string_view signature) {
  GpuBackend* gpu = context_.gpu.opened();
  const auto found = entries_.find(signature);
  if (found != entries_.end() && found->second.gpu == gpu) [[likely]] {
    return &found->second;
  }
  ASSIGN_OR_RETURN(const stream::MethodSignature parsed, stream::MethodSignature::Parse(signature));
  Entry entry{.gpu = gpu};
  if (!parsed.is_fence) {
    v1::PlannedTask planned;
    planned.set_method(parsed.method);
    planned.mutable_keywords()->Assign(parsed.keywords.begin(), parsed.keywords.end());
    planned.mutable_args()->Resize(static_cast<int>(parsed.num_args), 0);
    planned.add_results(0);
    google::protobuf::Map<int, v1::PlannedValue> values;
    values.try_emplace(0);
    absl::StatusOr<Task> task =
        Task::Create(planned, values, {parsed.method, actor_, context_.node}, *context_.actor, gpu);
    if (!task.ok()) {
      ProcessGroups::OfThisProcess().NoteRaise(0, parsed.method, ToErrorValue(task.status()));
      return Within("cannot call " + Quote(actor_), task.status());
    }
    entry.task = std::make_shared<Task>(*std::move(task));
    const v1::MethodDef& settings = entry.task->settings();
    entry.is_queued = context_.RunsConcurrently(entry.task->is_async()) || settings.batch() != 0 ||
                      settings.latest();
  }
  if (entries_.size() == kMostEntries) entries_.clear();
  return &(entries_[signature] = std::move(entry));
}

}  // namespace daglane::worker
