// A page of shared memory in which a worker notes what it is doing. It outlasts a crash, so the
// daemon can name the task that was running.
#pragma once

#include <atomic>
#include <cstdint>

namespace daglane::worker {

struct Activity {
  // Stands for an ordinary call in place of a task, with a graph of 0.
  static constexpr int32_t kCall = -1;

  // 0 between tasks.
  uint32_t deployment = 0;
  // A position in that graph's plan.
  int32_t task = 0;
};

struct StatusPage {
  alignas(8) std::atomic<Activity> activity;
  // When that began, by ReadTick.
  std::atomic<int64_t> since;
};

}  // namespace daglane::worker
