#include "daemon/coordinator/execution_queue.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

// Going to sleep and being woken takes about this long. So if the graph's executions have been
// quick, the data thread polls for this long before it turns to other graphs.
constexpr std::chrono::microseconds kPollTime(100);
constexpr std::chrono::microseconds kQuickExecution = 3 * kPollTime;

}  // namespace

void ExecutionQueue::Post(Callback change) {
  loop_.Post([self = shared_from_this(), change = std::move(change)]() mutable {
    change();
    self->Advance();
  });
}

ExecutionQueue::Handle ExecutionQueue::Submit(Request request) {
  const auto submitted = std::make_shared<Request>(std::move(request));
  Post([this, submitted] { waiting_.push_back(submitted); });
  return submitted;
}

void ExecutionQueue::Withdraw(Handle handle) {
  Post([this, handle = std::move(handle)] { RemoveFromWaiting(handle.lock()); });
}

void ExecutionQueue::Cancel(Handle handle) {
  Post([this, handle = std::move(handle)] {
    const RequestPtr request = handle.lock();
    if (request != nullptr && request->execution) request->execution->Cancel();
    RemoveFromWaiting(request);
  });
}

void ExecutionQueue::RemoveFromWaiting(const RequestPtr& request) {
  if (std::erase(waiting_, request) == 0) return;
  request->on_result(
      {PackError({ErrorCode::kCancelled, "the execution was cancelled before it started."})});
}

void ExecutionQueue::Connect(Opener open, absl::AnyInvocable<void(absl::Status)> on_connected) {
  Post([this, open = std::move(open), on_connected = std::move(on_connected)]() mutable {
    on_connected(ToStatus(CatchErrors([&] { return ToErrorValue(Open(open)); })));
  });
}

absl::Status ExecutionQueue::Open(Opener& open) {
  RETURN_IF_ERROR(ToStatus(refusal_));
  RETURN_IF_ERROR(open(feeder_));
  ASSIGN_OR_RETURN(const int fd, feeder_->waiter().OpenDescriptor());
  if (!watch_) watch_.emplace(fd);
  return absl::OkStatus();
}

void ExecutionQueue::Suspend(Value error) {
  Post([this, error = std::move(error)] {
    if (feeder_ != nullptr) feeder_->Suspend(error);
  });
}

void ExecutionQueue::Drain(Value error, Callback on_drained) {
  Post([this, error = std::move(error), on_drained = std::move(on_drained)]() mutable {
    if (!IsError(refusal_)) refusal_ = error;
    on_drained_ = std::move(on_drained);
  });
}

void ExecutionQueue::Close(Value error, Callback on_closed) {
  Post([this, error = std::move(error), on_closed = std::move(on_closed)]() mutable {
    refusal_ = error;
    watch_.reset();
    scope_.Cancel();
    if (feeder_ != nullptr) std::exchange(feeder_, nullptr)->Close(error);
    AnswerAndStart();
    on_closed();
  });
}

void ExecutionQueue::Advance() {
  if (watch_) feeder_->waiter().EndSleep();
  AnswerAndStart();
  if (is_quick_ && running_.size() == 1 &&
      running_.front()->execution->Wait(client::kAllOutputs, last_start_ + kPollTime)) {
    AnswerAndStart();
  }
  if (watch_ && !(running_.empty() && waiting_.empty())) {
    feeder_->waiter().BeginSleep();
    AnswerAndStart();
    watch_->WhenReadable([this] { Advance(); });
    if (!is_timing_) scope_.Spawn(LogLongWaits());
  }
  if (running_.empty() && waiting_.empty() && on_drained_ != nullptr)
    std::exchange(on_drained_, nullptr)();
}

Async<> ExecutionQueue::LogLongWaits() {
  is_timing_ = true;
  while (!running_.empty()) co_await Sleep(feeder_->CheckForLongWait() - Clock::now());
  is_timing_ = false;
}

void ExecutionQueue::AnswerAndStart() {
  // A failed try to start one may have collected outputs, so answering gets the last word.
  while (StartOldest() || AnswerOldest()) {
  }
}

bool ExecutionQueue::AnswerOldest() {
  if (running_.empty() || !running_.front()->execution->Wait(client::kAllOutputs, client::kAtOnce))
    return false;
  const RequestPtr request = std::move(running_.front());
  running_.pop_front();
  is_quick_ = Clock::now() - last_start_ < kQuickExecution;
  const client::ExecutionRef execution = std::move(request->execution);
  Result result{.outputs = std::vector<Value>(execution->num_outputs())};
  for (size_t output = 0; output < result.outputs.size(); ++output)
    result.outputs[output] = execution->Get(output);
  request->on_result(std::move(result));
  return true;
}

bool ExecutionQueue::StartOldest() {
  if (waiting_.empty() || (!watch_ && !IsError(refusal_))) return false;
  const RequestPtr request = waiting_.front();
  const Value refusal = IsError(refusal_) ? refusal_ : CatchErrors([&] {
    return feeder_->Submit(request->inputs, client::kAtOnce, request->execution, request->expiry,
                           request->ticket ? &*request->ticket : nullptr);
  });
  if (!request->execution && !IsError(refusal)) return false;
  waiting_.pop_front();
  request->inputs.clear();
  if (request->execution) {
    running_.push_back(request);
    last_start_ = Clock::now();
  } else {
    request->on_result({refusal});
  }
  return true;
}

}  // namespace daglane::daemon
