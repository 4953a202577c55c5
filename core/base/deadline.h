// The clock by which Daglane waits.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace daglane {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline kNever = Deadline::max();

// The time that many seconds from now. Without a number, or with decades, it is kNever.
inline Deadline DeadlineIn(std::optional<double> seconds) {
  if (!seconds || !(*seconds < 1e9)) return kNever;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(std::max(*seconds, 0.0)));
}

// The reverse. It is 0 for a deadline that has passed.
inline double SecondsUntil(Deadline deadline) {
  return std::max(std::chrono::duration<double>(deadline - Clock::now()).count(), 0.0);
}

}  // namespace daglane
