#include "daemon/base/memory_trimmer.h"

#include <malloc.h>

#include <atomic>
#include <optional>

#include "absl/base/no_destructor.h"
#include "core/value/object_pool.h"

namespace daglane::daemon {
namespace {

constexpr std::chrono::seconds kQuietTime(1);
constexpr int kMostPostponements = 30;

struct Trimmer {
  void TrimOnceQuiet(int postponements) {
    was_busy = false;
    timer.emplace(Clock::now() + kQuietTime, [this, postponements] {
      if (was_busy && postponements < kMostPostponements) return TrimOnceQuiet(postponements + 1);
      is_scheduled = false;
      TrimObjectPool();
      malloc_trim(0);
    });
  }

  std::optional<EventLoop> loop;
  std::optional<Timer> timer;
  std::atomic<bool> was_busy = false;
  std::atomic<bool> is_scheduled = false;
};
absl::NoDestructor<Trimmer> trimmer;

}  // namespace

void StartMemoryTrimmer(const EventLoop& loop) {
  // glibc otherwise raises these as large blocks are freed, and malloc_trim does not shrink the
  // heaps of other threads below the second.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  trimmer->loop = loop;
}

void ScheduleMemoryTrim() {
  trimmer->was_busy.store(true, std::memory_order_relaxed);
  if (trimmer->loop && !trimmer->is_scheduled && !trimmer->is_scheduled.exchange(true))
    trimmer->loop->Post([] { trimmer->TrimOnceQuiet(0); });
}

}  // namespace daglane::daemon
