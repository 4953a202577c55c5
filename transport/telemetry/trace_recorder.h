// One process's use of a Panel. It is on the fast path, so it reads the precise clock only for one
// execution in each tick, or while it is traced.
#pragma once

#include <daglane/value.h>

#include "core/base/spin_lock.h"
#include "transport/telemetry/shared_counters.h"

namespace daglane {

// One end of a channel, as a Recorder knows it.
struct Tap {
  Position position;
  // Null if nothing is counted.
  Tally* tally = nullptr;

  void CountRead() const {
    if (tally != nullptr) tally->values.add(1);
  }
  // Comes before the write, so that no reader is ever seen to be ahead.
  void CountWrite(const Value& value) const {
    if (tally == nullptr) return;
    tally->values.add(1);
    tally->bytes.add(PayloadBytes(value));
  }

 private:
  static uint64_t PayloadBytes(const Value& value) {
    if (value.kind() < Value::Kind::kString) return sizeof(uint64_t);
    return value.kind() < Value::Kind::kList ? value.raw().word : BytesInside(value);
  }
  static uint64_t BytesInside(const Value& container);
};

class Recorder {
 public:
  // `meter` is nothing if the graph keeps no counters.
  Recorder(std::shared_ptr<Panel> panel, std::optional<uint32_t> meter)
      : panel_(std::move(panel)),
        index_(meter.value_or(0)),
        meter_(meter ? &panel_->meters()[*meter] : nullptr) {}

  const Panel& panel() const { return *panel_; }
  Meter* meter() const { return meter_; }

  // Whether this tick has yet to have an execution timed. For one thread.
  bool IsDue(int64_t tick) { return std::exchange(last_timed_, tick) != tick; }

  // Returns what `step()` does, and if that is true and the graph is traced, records the step. Two
  // threads may do so at once.
  template <class Step>
  bool Trace(Position position, uint64_t execution, const Step& step) {
    const int64_t start = panel_->tracing() ? ReadClock() : 0;
    if (!step()) return false;
    if (start != 0) [[unlikely]] {
      Record({position, execution, start, ReadClock()});
    }
    return true;
  }

 private:
  void Record(const Event& event);

  std::shared_ptr<Panel> panel_;
  uint32_t index_;
  Meter* meter_;
  int64_t last_timed_ = 0;
  SpinLock recording_;
};

}  // namespace daglane
