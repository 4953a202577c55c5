// Tells a feeder's ProcessCounters how many executions start and finish, and how long they take.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "transport/telemetry/trace_recorder.h"

namespace daglane::client {

// One thread at a time sends, and one at a time takes.
class ExecutionCounters {
 public:
  ExecutionCounters(TraceRecorder& recorder, size_t max_inflight, size_t num_outputs)
      : recorder_(recorder),
        process_counters_(recorder.process_counters()),
        starts_(std::bit_ceil(max_inflight)),
        taken_(num_outputs),
        missing_(num_outputs) {}

  // The executions that the next send and the next take of an output are for.
  uint64_t sent() const { return sent_; }
  uint64_t taken(size_t output) const { return taken_[output]; }

  // These come before and after its inputs are written. All that can wait is in the second.
  void BeginSend() {
    const uint64_t execution = sent_++;
    if (process_counters_ == nullptr) return;
    StartOf(execution).set(times_next_ ? ReadClock() : 0);
    process_counters_->submitted.set(sent_);
  }
  void EndSend() { times_next_ = process_counters_ != nullptr && recorder_.IsDue(ReadTick()); }

  void Take(size_t output, bool failed) {
    const uint64_t execution = taken_[output]++;
    if (process_counters_ == nullptr) return;
    if (failed) process_counters_->failed_outputs.add(1);
    if (execution != process_counters_->finished.get() || --missing_ != 0) return;
    if (const int64_t start = StartOf(execution).get(); start != 0)
      process_counters_->times.Add(ReadClock() - start);
    process_counters_->finished.set(execution + 1);
    missing_ = std::ranges::count(taken_, execution + 1);
  }

 private:
  Gauge<int64_t>& StartOf(uint64_t execution) { return starts_[execution & (starts_.size() - 1)]; }

  TraceRecorder& recorder_;
  ProcessCounters* process_counters_;
  // For each execution in flight, 0 unless it is timed.
  std::vector<Gauge<int64_t>> starts_;
  uint64_t sent_ = 0;
  bool times_next_ = true;
  std::vector<uint64_t> taken_;
  // How many outputs the oldest unfinished execution lacks.
  size_t missing_;
};

}  // namespace daglane::client
