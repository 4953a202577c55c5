#include "transport/telemetry/trace_recorder.h"

#include <mutex>

namespace daglane {

uint64_t ChannelProbe::BytesInside(const Value& container) {
  uint64_t bytes = 0;
  for (const Value& child : Value::Children(container.raw())) bytes += PayloadBytes(child);
  return bytes;
}

void TraceRecorder::Record(const Event& event) {
  if (process_counters_ == nullptr || event.position.kind == Position::Kind::kNone) return;
  const std::scoped_lock lock(recording_);
  const uint64_t count = process_counters_->recorded.get();
  if (count - process_counters_->taken.get() >= SharedCounters::kRingEvents)
    return process_counters_->dropped.add(1);
  shared_counters_->event(index_, count) = event;
  process_counters_->recorded.set(count + 1);
}

}  // namespace daglane
