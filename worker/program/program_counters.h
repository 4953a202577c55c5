// Tells a program's Meter, and the worker's StatusPage, what the program is doing.
#pragma once

#include "transport/telemetry/trace_recorder.h"
#include "worker/control/status_page.h"

namespace daglane::worker {

class Stopwatch {
 public:
  Stopwatch(Recorder& recorder, StatusPage& status, uint32_t graph)
      : recorder_(recorder), meter_(recorder.meter()), status_(status), graph_(graph) {}

  void BeginTask(int32_t task) {
    if (meter_ != nullptr) {
      Charge();
      is_busy_ = true;
      status_.since.store(tick_, std::memory_order_relaxed);
      if (!std::exchange(has_begun_, true)) is_timed_ = recorder_.IsDue(tick_);
      if (is_timed_) worked_ -= ReadClock();
    }
    status_.activity.store({graph_, task}, std::memory_order_release);
  }

  void EndTask() {
    status_.activity.store({}, std::memory_order_relaxed);
    if (is_timed_) worked_ += ReadClock();
  }

  // The program has come to a step that it cannot take yet.
  void Stop(Position position) {
    if (meter_ == nullptr) return;
    Charge();
    is_busy_ = false;
    meter_->waiting.set(position);
    meter_->since.set(tick_);
  }

  // `first` is the step with which the next one starts.
  void FinishExecution(Position first) {
    if (meter_ == nullptr) return;
    if (std::exchange(is_timed_, false)) meter_->times.Add(std::exchange(worked_, 0));
    has_begun_ = false;
    meter_->finished.add(1);
    Stop(first);
  }

 private:
  // A task is charged until the next one or the next wait, so that its results leave first.
  void Charge() {
    const int64_t began = std::exchange(tick_, ReadTick());
    if (is_busy_ && tick_ != began) meter_->busy.add(tick_ - began);
  }

  Recorder& recorder_;
  Meter* meter_;
  StatusPage& status_;
  uint32_t graph_;
  int64_t tick_ = 0;
  bool is_busy_ = false;
  // These are for the current execution.
  bool has_begun_ = false;
  bool is_timed_ = false;
  int64_t worked_ = 0;
};

}  // namespace daglane::worker
