// A page of shared memory in which a worker notes what it is doing. It outlasts a crash, so the
// daemon can name the task that was running. In the status file, room for a report of the worker's
// stacks follows it, which takes no memory until one is written.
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

// It keeps as much of a text as fits. A reader may see parts of two texts.
template <size_t kSize>
class SharedText {
 public:
  void Set(std::string_view text) {
    text = text.substr(0, kSize - 1);
    for (size_t i = 0; i <= text.size(); ++i)
      bytes_[i].store(i < text.size() ? text[i] : '\0', std::memory_order_relaxed);
  }
  std::string Get() const {
    const std::string text(bytes_.begin(), bytes_.end());
    return text.substr(0, text.find('\0'));
  }

 private:
  std::array<std::atomic<char>, kSize> bytes_;
};

struct StatusPage {
  alignas(8) std::atomic<Activity> activity;
  // When that began, by ReadTick.
  std::atomic<int64_t> since;
  // That of the latest ordinary call.
  SharedText<128> method;
  // As in ActorInfo.
  SharedText<512> waiting;
  SharedText<64> debugger_socket;
  // It is 0 unless the worker has crashed.
  std::atomic<uint32_t> crash_report_bytes;
  // How many graphs the daemon has told the worker to uninstall. Only the daemon writes it.
  std::atomic<uint64_t> uninstalls_sent;
};

inline constexpr size_t kReportOffset = 4096;
inline constexpr size_t kStatusFileBytes = 256 << 10;
static_assert(sizeof(StatusPage) <= kReportOffset);

// The start of the report, where `page` is the start of a mapping of the whole file.
inline std::string_view ReportIn(const StatusPage& page, size_t bytes) {
  return std::string_view(reinterpret_cast<const char*>(&page), kStatusFileBytes)
      .substr(kReportOffset, bytes);
}

}  // namespace daglane::worker
