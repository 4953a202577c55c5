#include "transport/telemetry/trace_recorder.h"

#include <mutex>

namespace daglane {

uint64_t Tap::BytesInside(const Value& container) {
  uint64_t bytes = 0;
  for (const Value& child : Value::Children(container.raw())) bytes += PayloadBytes(child);
  return bytes;
}

void Recorder::Record(const Event& event) {
  if (meter_ == nullptr || event.position.kind == Position::Kind::kNone) return;
  const std::scoped_lock lock(recording_);
  const uint64_t count = meter_->recorded.get();
  if (count - meter_->taken.get() >= Panel::kRingEvents) return meter_->dropped.add(1);
  panel_->event(index_, count) = event;
  meter_->recorded.set(count + 1);
}

}  // namespace daglane
