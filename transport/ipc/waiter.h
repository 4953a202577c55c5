// Waiting on a doorbell: spin, then yield, then sleep.
//
// Each phase pays only in some conditions, so the waiter keeps track of which hold.
//
// - Spinning answers in under a microsecond if the peer has a core of its own, and otherwise only
//   delays that peer. So it is skipped while yields show that others want this core.
// - Yielding hands the core to a peer far sooner than a wake-up would. But beside a process that
//   computes without pause it gives away a whole time slice, whereas a sleeper that is woken
//   preempts such a process. So it is skipped for a while after it has proved that slow.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "transport/ipc/doorbell.h"

namespace daglane {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline kNever = Deadline::max();

// That many seconds from now. With none, or with decades, it is never.
inline Deadline DeadlineIn(std::optional<double> seconds) {
  if (!seconds || !(*seconds < 1e9)) return kNever;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(std::max(*seconds, 0.0)));
}

// How soon a ring may come. If it never comes within microseconds, the waiter sleeps at once, and
// leaves the core to whoever is doing the work.
enum class Pace { kQuick, kSlow };

// For somebody else's poll loop: an epoll descriptor that is readable from each ring until it is
// acknowledged. While one exists, every ring costs a system call.
class DoorbellWatch {
 public:
  static absl::StatusOr<DoorbellWatch> Create(std::shared_ptr<Doorbell> doorbell);

  DoorbellWatch(DoorbellWatch&&) = default;
  ~DoorbellWatch();

  int fd() const { return epoll_.get(); }

  // Forgets the rings so far. Call it before collecting what they announced.
  void Acknowledge() const;

 private:
  DoorbellWatch(std::shared_ptr<Doorbell> doorbell, UniqueFd epoll)
      : doorbell_(std::move(doorbell)), epoll_(std::move(epoll)) {}

  std::shared_ptr<Doorbell> doorbell_;
  UniqueFd epoll_;
};

// For one thread at a time.
class Waiter {
 public:
  static absl::StatusOr<Waiter> Create(std::shared_ptr<Doorbell> doorbell,
                                       Pace pace = Pace::kQuick);

  // Says which sockets `ready()` may read, in place of any earlier ones. What arrives on them wakes
  // the waiter as a ring does.
  absl::Status WakeOn(std::span<const int> sockets);

  // Returns true once `ready()` does, or false at the deadline. Whoever makes it true must ring.
  template <class Ready>
  bool Wait(const Ready& ready, Deadline deadline = kNever) {
    // The first microsecond does without the clock and the pause, each of which outlasts many
    // polls.
    for (int polls = crowded_ || costly_polls_ ? 1 : kEagerPolls; polls > 0; --polls) {
      if (ready()) return true;
    }
    return KeepWaiting(ready, deadline);
  }

  // Like Wait, for a condition that may come true with no ring, as a GPU's progress does.
  void Poll(absl::FunctionRef<bool()> ready);

  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }
  Pace pace() const { return pace_; }

 private:
  static constexpr int kEagerPolls = 256;

  using Predicate = absl::FunctionRef<bool()>;

  Waiter(std::shared_ptr<Doorbell> doorbell, UniqueFd epoll, Pace pace)
      : doorbell_(std::move(doorbell)), epoll_(std::move(epoll)), pace_(pace) {}

  bool KeepWaiting(Predicate ready, Deadline deadline);
  bool Spin(Predicate ready, Deadline until) const;
  bool Yield(Predicate ready, Deadline until);
  void CheckContention();
  bool Sleep(Predicate ready, Deadline until) const;

  std::shared_ptr<Doorbell> doorbell_;
  UniqueFd epoll_;
  Pace pace_;
  // A poll may make a system call.
  bool costly_polls_ = false;
  // Most of the last few yields let another thread run.
  bool crowded_ = false;
  uint32_t yields_ = 0;
  int64_t switches_ = 0;
  Deadline no_yield_until_;
  Clock::duration yield_pause_{};
};

}  // namespace daglane
