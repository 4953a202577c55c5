// Tells a program's ProcessCounters, and the worker's StatusPage, what the program is doing.
#pragma once

#include "transport/telemetry/trace_recorder.h"
#include "worker/status/status_page.h"

namespace daglane::worker {

class ProgramCounters {
 public:
  ProgramCounters(TraceRecorder& recorder, StatusPage& status, uint32_t deployment)
      : recorder_(recorder),
        process_counters_(recorder.process_counters()),
        status_(status),
        deployment_(deployment) {}

  void BeginTask(int32_t task) {
    if (process_counters_ != nullptr) {
      Charge();
      is_busy_ = is_in_task_ = true;
      status_.since.store(tick_, std::memory_order_relaxed);
      if (!std::exchange(has_begun_, true)) is_timed_ = recorder_.IsDue(tick_);
      if (is_timed_) worked_ -= ReadClock();
    }
    status_.activity.store({deployment_, task}, std::memory_order_release);
  }

  void EndTask() {
    status_.activity.store({}, std::memory_order_relaxed);
    is_in_task_ = false;
    if (is_timed_) worked_ += ReadClock();
  }

  void CountBatch(size_t size) {
    if (process_counters_ == nullptr) return;
    process_counters_->batches.add(1);
    process_counters_->batched.add(size);
  }

  void CountSkip(int32_t task, uint64_t execution) {
    if (process_counters_ == nullptr) return;
    process_counters_->skipped.add(1);
    recorder_.EndStep({Position::Kind::kSkip, task}, execution, recorder_.BeginStep());
  }

  // The program has come to a step that it cannot take yet.
  void Stop(Position position) {
    if (process_counters_ == nullptr) return;
    Charge();
    is_busy_ = false;
    process_counters_->waiting.set(position);
    process_counters_->since.set(tick_);
  }

  // `first` is the step with which the next one starts.
  void FinishExecution(Position first) {
    if (process_counters_ == nullptr) return;
    process_counters_->finished.add(1);
    // One that has skipped the task that is running has taken no time.
    if (is_in_task_) return;
    if (std::exchange(is_timed_, false)) process_counters_->times.Add(std::exchange(worked_, 0));
    has_begun_ = false;
    Stop(first);
  }

 private:
  // A task is charged until the next one or the next wait, so that its results leave first.
  void Charge() {
    const int64_t began = std::exchange(tick_, ReadTick());
    if (is_busy_ && tick_ != began) process_counters_->busy.add(tick_ - began);
  }

  TraceRecorder& recorder_;
  ProcessCounters* process_counters_;
  StatusPage& status_;
  uint32_t deployment_;
  int64_t tick_ = 0;
  bool is_busy_ = false;
  bool is_in_task_ = false;
  // These are for the current execution.
  bool has_begun_ = false;
  bool is_timed_ = false;
  int64_t worked_ = 0;
};

}  // namespace daglane::worker
