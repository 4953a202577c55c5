// Whether an actor whose worker has died gets another, and how long that one must wait. It does no
// I/O, and is told the time.
#pragma once

#include <algorithm>
#include <optional>

#include "core/base/deadline.h"

namespace daglane::daemon {

class RestartPolicy {
 public:
  // The delay doubles with each death, and starts again once a worker has lived for kStableAfter.
  static constexpr Clock::duration kFirstDelay = std::chrono::milliseconds(10);
  static constexpr Clock::duration kLongestDelay = std::chrono::seconds(10);
  static constexpr Clock::duration kStableAfter = std::chrono::seconds(10);

  // A `max_restarts` of -1 sets no limit.
  RestartPolicy(int max_restarts, Deadline now) : max_restarts_(max_restarts), started_(now) {}

  int max_restarts() const { return max_restarts_; }

  // Returns the delay before the next constructor, or nothing if the death is final.
  std::optional<Clock::duration> OnDeath(bool was_constructed, Deadline now) {
    // A constructor that has never worked is a mistake to report, and not a fault to outlast.
    if (restarts_ == max_restarts_ || (restarts_ == 0 && !was_constructed)) return std::nullopt;
    const bool was_stable = was_constructed && now - started_ > kStableAfter;
    delay_ = was_stable ? kFirstDelay : std::clamp(2 * delay_, kFirstDelay, kLongestDelay);
    started_ = now + delay_;
    ++restarts_;
    return delay_;
  }

 private:
  int max_restarts_;
  int restarts_ = 0;
  Clock::duration delay_{};
  // When the latest worker was allowed to construct its actor.
  Deadline started_;
};

}  // namespace daglane::daemon
