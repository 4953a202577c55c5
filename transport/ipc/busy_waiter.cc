#include "transport/ipc/busy_waiter.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "core/base/spin_lock.h"

namespace daglane {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""us;

constexpr int kPollsPerRound = 32;
// About what a sleep and a wake-up would cost.
constexpr Clock::duration kSpinTime = 10us;
constexpr int kYieldsPerCheck = 8;
// A yield that took longer than this gave away a time slice.
constexpr Clock::duration kCostlyYield = 500us;
constexpr Clock::duration kShortestYieldPause = 2ms;
constexpr Clock::duration kLongestYieldPause = 1000ms;

bool Spin(BusyWaiter::Predicate ready, Deadline until, int polls_per_round) {
  do {
    for (int polls = polls_per_round; polls > 0; --polls) {
      if (ready()) return true;
      CpuRelax();
    }
  } while (Clock::now() < until);
  return false;
}

}  // namespace

bool BusyWaiter::Wait(Predicate ready, Deadline deadline, bool costly_polls) {
  const Deadline start = Clock::now();
  const Deadline end = std::min(deadline, start + busy_time_);
  if (!is_crowded_ &&
      Spin(ready, std::min(end, start + kSpinTime), costly_polls ? 1 : kPollsPerRound))
    return true;
  return start >= no_yield_until_ && KeepYielding(ready, end);
}

bool BusyWaiter::KeepYielding(Predicate ready, Deadline until) {
  for (Deadline before = Clock::now(), after; before < until; before = after) {
    sched_yield();
    after = Clock::now();
    if (++yields_ % kYieldsPerCheck == 0) CheckContention();
    if (after - before > kCostlyYield) {
      // The pause grows while the first yields after each one are costly again.
      const bool again = before - no_yield_until_ < yield_pause_;
      yield_pause_ = again ? std::min(4 * yield_pause_, kLongestYieldPause) : kShortestYieldPause;
      no_yield_until_ = after + yield_pause_;
    }
    if (ready()) return true;
  }
  return false;
}

// A yield's length cannot say whether another thread ran, as machines differ too much. The kernel
// can.
void BusyWaiter::CheckContention() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  is_crowded_ = usage.ru_nivcsw - std::exchange(switches_, usage.ru_nivcsw) >= kYieldsPerCheck / 2;
}

}  // namespace daglane
