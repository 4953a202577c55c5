// One process's use of the SharedCounters. It is on the fast path, so it reads the precise clock
// only for one execution in each tick, or while it is traced.
#pragma once

#include <daglane/value.h>

#include "core/base/spin_lock.h"
#include "transport/telemetry/shared_counters.h"

namespace daglane {

// One end of a channel, as a TraceRecorder knows it.
struct ChannelProbe {
  Position position;
  // Null if nothing is counted.
  ChannelCounters* channel_counters = nullptr;

  void CountRead() const {
    if (channel_counters != nullptr) channel_counters->values.add(1);
  }
  // Comes before the write, so that no reader is ever seen to be ahead.
  void CountWrite(const Value& value) const {
    if (channel_counters == nullptr) return;
    channel_counters->values.add(1);
    channel_counters->bytes.add(PayloadBytes(value));
  }

 private:
  static uint64_t PayloadBytes(const Value& value) {
    if (value.kind() < Value::Kind::kString) return sizeof(uint64_t);
    return value.kind() < Value::Kind::kList ? value.raw().word : BytesInside(value);
  }
  static uint64_t BytesInside(const Value& container);
};

class TraceRecorder {
 public:
  // `process_counters` is nothing if the graph keeps no counters.
  TraceRecorder(std::shared_ptr<SharedCounters> shared_counters,
                std::optional<uint32_t> process_counters)
      : shared_counters_(std::move(shared_counters)),
        index_(process_counters.value_or(0)),
        process_counters_(process_counters ? &shared_counters_->processes()[*process_counters]
                                           : nullptr) {}

  const SharedCounters& shared_counters() const { return *shared_counters_; }
  ProcessCounters* process_counters() const { return process_counters_; }

  // Whether this tick has yet to have an execution timed. For one thread.
  bool IsDue(int64_t tick) { return std::exchange(last_timed_, tick) != tick; }

  // Returns what `step()` does, and if that is true and the graph is traced, records the step. Two
  // threads may do so at once.
  template <class Step>
  bool Trace(Position position, uint64_t execution, const Step& step) {
    const int64_t start = BeginStep();
    if (!step()) return false;
    EndStep(position, execution, start);
    return true;
  }

  // The same in two halves, for a step whose execution is known only afterwards.
  int64_t BeginStep() const { return shared_counters_->tracing() ? ReadClock() : 0; }
  void EndStep(Position position, uint64_t execution, int64_t start) {
    if (start != 0) [[unlikely]] {
      Record({position, execution, start, ReadClock()});
    }
  }

 private:
  void Record(const Event& event);

  std::shared_ptr<SharedCounters> shared_counters_;
  uint32_t index_;
  ProcessCounters* process_counters_;
  int64_t last_timed_ = 0;
  SpinLock recording_;
};

}  // namespace daglane
