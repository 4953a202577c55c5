// A page of shared memory in which a worker notes what it is doing. It outlasts a crash, so the
// daemon can name the task that was running.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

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
  // It keeps as much of the name as fits. A reader may see parts of two names.
  void SetMethod(std::string_view name) {
    name = name.substr(0, method.size() - 1);
    for (size_t i = 0; i <= name.size(); ++i)
      method[i].store(i < name.size() ? name[i] : '\0', std::memory_order_relaxed);
  }
  std::string Method() const {
    const std::string name(method.begin(), method.end());
    return name.substr(0, name.find('\0'));
  }

  alignas(8) std::atomic<Activity> activity;
  // When that began, by ReadTick.
  std::atomic<int64_t> since;
  // That of the latest ordinary call.
  std::array<std::atomic<char>, 128> method;
};

}  // namespace daglane::worker
