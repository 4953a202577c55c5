#include "worker/calls/method_table.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "transport/gpu_staging.h"
#include "transport/telemetry/shared_counters.h"

namespace daglane::worker {
namespace {

// A method that takes any keywords has no end of signatures.
constexpr size_t kMostEntries = 1024;

}  // namespace

Value MethodTable::Call(const stream::CallHeader& header, std::span<Value> args) {
  Value result = CatchErrors([&] { return ValueOrError(TryCall(header, args)); });
  if (IsError(result) && context_.gpu_monitor != nullptr) context_.gpu_monitor->CheckAfter(result);
  return result;
}

absl::StatusOr<Value> MethodTable::TryCall(const stream::CallHeader& header,
                                           std::span<Value> args) {
  for (Value& arg : args) {
    ASSIGN_OR_RETURN(arg, context_.gpu.Restore(std::move(arg)));
  }
  ASSIGN_OR_RETURN(Entry * entry, Find(header.signature));
  if (!entry->task) return Value();
  context_.execution_order.NoteCall(entry->method, header.ticket.precedents);
  Value result;
  StatusPage& status = context_.status;
  status.SetMethod(entry->method);
  status.since.store(ReadTick(), std::memory_order_relaxed);
  status.activity.store({.task = Activity::kCall}, std::memory_order_release);
  entry->task->Run(/*execution=*/-1, args, {&result, 1});
  status.activity.store({}, std::memory_order_release);
  return entry->gpu != nullptr ? LeaveGpu(*entry->gpu, std::move(result)) : result;
}

absl::StatusOr<MethodTable::Entry*> MethodTable::Find(std::string_view signature) {
  GpuBackend* gpu = context_.gpu.opened();
  const auto found = entries_.find(signature);
  if (found != entries_.end() && found->second->gpu == gpu) [[likely]] {
    return found->second.get();
  }
  ASSIGN_OR_RETURN(const stream::MethodSignature parsed, stream::MethodSignature::Parse(signature));
  auto entry = std::make_unique<Entry>(Entry{.method = parsed.method, .gpu = gpu});
  if (!parsed.is_fence) {
    v1::PlannedTask planned;
    planned.set_method(parsed.method);
    planned.mutable_keywords()->Assign(parsed.keywords.begin(), parsed.keywords.end());
    planned.mutable_args()->Resize(static_cast<int>(parsed.num_args), 0);
    planned.add_results(0);
    google::protobuf::Map<int, v1::PlannedValue> values;
    values.try_emplace(0);
    absl::StatusOr<Task> task =
        Task::Create(planned, values, {entry->method, actor_, context_.node}, *context_.actor, gpu);
    if (!task.ok()) return Within("cannot call " + Quote(actor_), task.status());
    entry->task = *std::move(task);
  }
  if (entries_.size() == kMostEntries) entries_.clear();
  return (entries_[signature] = std::move(entry)).get();
}

}  // namespace daglane::worker
