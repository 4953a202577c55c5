// Tells a feeder's Meter how many executions start and finish, and how long they take.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "transport/telemetry/trace_recorder.h"

namespace daglane::client {

// One thread at a time sends, and one at a time takes.
class Odometer {
 public:
  Odometer(Recorder& recorder, size_t max_inflight, size_t num_outputs)
      : recorder_(recorder),
        meter_(recorder.meter()),
        starts_(std::bit_ceil(max_inflight)),
        taken_(num_outputs),
        missing_(num_outputs) {}

  // The executions that the next send and the next take of an output are for.
  uint64_t sent() const { return sent_; }
  uint64_t taken(size_t output) const { return taken_[output]; }

  // These come before and after its inputs are written. All that can wait is in the second.
  void BeginSend() {
    const uint64_t execution = sent_++;
    if (meter_ == nullptr) return;
    StartOf(execution).set(times_next_ ? ReadClock() : 0);
    meter_->submitted.set(sent_);
  }
  void EndSend() { times_next_ = meter_ != nullptr && recorder_.IsDue(ReadTick()); }

  void Take(size_t output, bool failed) {
    const uint64_t execution = taken_[output]++;
    if (meter_ == nullptr) return;
    if (failed) meter_->failed_outputs.add(1);
    if (execution != meter_->finished.get() || --missing_ != 0) return;
    if (const int64_t start = StartOf(execution).get(); start != 0)
      meter_->times.Add(ReadClock() - start);
    meter_->finished.set(execution + 1);
    missing_ = std::ranges::count(taken_, execution + 1);
  }

 private:
  Gauge<int64_t>& StartOf(uint64_t execution) { return starts_[execution & (starts_.size() - 1)]; }

  Recorder& recorder_;
  Meter* meter_;
  // For each execution in flight, 0 unless it is timed.
  std::vector<Gauge<int64_t>> starts_;
  uint64_t sent_ = 0;
  bool times_next_ = true;
  std::vector<uint64_t> taken_;
  // How many outputs the oldest unfinished execution lacks.
  size_t missing_;
};

}  // namespace daglane::client
