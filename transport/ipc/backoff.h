// How often to look at something that gives no notice when it changes, such as a GPU's progress.
#pragma once

#include <algorithm>
#include <chrono>

namespace daglane {

// For this long, a poller only yields between looks, since even the shortest sleep takes some tens
// of microseconds.
inline constexpr std::chrono::milliseconds kPollWithoutSleep(2);

// After that, it sleeps for so little that waking late adds a few percent to the wait.
inline std::chrono::nanoseconds PollInterval(std::chrono::nanoseconds waited) {
  return std::min<std::chrono::nanoseconds>(waited / 64, std::chrono::milliseconds(1));
}

}  // namespace daglane
