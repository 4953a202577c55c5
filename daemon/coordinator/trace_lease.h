// Which tracer has a graph, and the events that earlier deployments have left for it.
#pragma once

#include <span>

#include "daemon/node/counter_reader.h"

namespace daglane::daemon {

class TraceLease {
 public:
  bool is_held() const { return Clock::now() < end_; }

  // Renews the lease, or with `stop`, ends it. Returns the events that were carried over, or
  // nothing if another tracer holds it.
  std::optional<v1::TraceResponse> Claim(uint32_t tracer, bool stop) {
    if (tracer != tracer_ && is_held()) return std::nullopt;
    if (std::exchange(tracer_, tracer) != tracer) carried_.Clear();
    end_ = stop ? Deadline() : Clock::now() + kTraceLease;
    return std::exchange(carried_, {});
  }

  void Carry(std::span<const internal::Observation> observations) {
    for (const internal::Observation& each : observations) {
      carried_.mutable_events()->MergeFrom(each.trace().events());
      carried_.set_dropped(carried_.dropped() + each.trace().dropped());
    }
  }

 private:
  uint32_t tracer_ = 0;
  Deadline end_;
  v1::TraceResponse carried_;
};

}  // namespace daglane::daemon
