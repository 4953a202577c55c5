// Tells a feeder's ProcessCounters how many executions start and finish, and how long they take.
#pragma once

#include <bit>
#include <vector>

#include "transport/telemetry/trace_recorder.h"

namespace daglane::client {

// One thread at a time sends, and one at a time takes.
class ExecutionCounters {
 public:
  ExecutionCounters(TraceRecorder& recorder, size_t max_inflight)
      : recorder_(recorder),
        process_counters_(recorder.process_counters()),
        starts_(std::bit_ceil(max_inflight)) {}

  // These come before and after its inputs are written. All that can wait is in the second.
  void BeginSend(uint64_t execution) {
    if (process_counters_ == nullptr) return;
    StartOf(execution).set(times_next_ ? ReadClock() : 0);
    process_counters_->submitted.add(1);
  }
  void EndSend() { times_next_ = process_counters_ != nullptr && recorder_.IsDue(ReadTick()); }

  void CountFailedOutput() const {
    if (process_counters_ != nullptr) process_counters_->failed_outputs.add(1);
  }

  // Call it when the last of an execution's outputs has been taken.
  void Finish(uint64_t execution) {
    if (process_counters_ == nullptr) return;
    if (const int64_t start = StartOf(execution).get(); start != 0)
      process_counters_->times.Add(ReadClock() - start);
    process_counters_->finished.add(1);
  }

  void SetOpenRequests(size_t count) const {
    if (process_counters_ != nullptr) process_counters_->open_requests.set(count);
  }

 private:
  Gauge<int64_t>& StartOf(uint64_t execution) { return starts_[execution & (starts_.size() - 1)]; }

  TraceRecorder& recorder_;
  ProcessCounters* process_counters_;
  // For each execution in flight, 0 unless it is timed.
  std::vector<Gauge<int64_t>> starts_;
  bool times_next_ = true;
};

}  // namespace daglane::client
