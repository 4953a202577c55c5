// Waiting on a doorbell: first as a BusyWaiter does, and then asleep.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "transport/ipc/busy_waiter.h"
#include "transport/ipc/doorbell.h"

namespace daglane {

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
  explicit Waiter(std::shared_ptr<Doorbell> doorbell, Pace pace = Pace::kQuick)
      : doorbell_(std::move(doorbell)), pace_(pace) {}

  // Says which sockets `ready()` may read, in place of any earlier ones. What arrives on them wakes
  // the waiter as a ring does.
  absl::Status WakeOn(std::span<const int> sockets);

  // Returns true once `ready()` does, or false at the deadline. Whoever makes it true must ring.
  template <class Ready>
  bool Wait(const Ready& ready, Deadline deadline = kNever) {
    return Wait(ready, ready, deadline);
  }

  // The same, for a caller whose `ready()` is too slow to spin on. It spins on `probably_ready()`,
  // which may miss some of the work, and calls `ready()` only before and after it sleeps.
  template <class ProbablyReady, class Ready>
  bool Wait(const ProbablyReady& probably_ready, const Ready& ready, Deadline deadline) {
    // The first microsecond does without the clock and the pause, each of which outlasts many
    // polls.
    for (int polls = busy_.is_crowded() || costly_polls_ ? 1 : kEagerPolls; polls > 0; --polls) {
      if (probably_ready()) return true;
    }
    return KeepWaiting(probably_ready, ready, deadline);
  }

  // Like Wait, for a condition that may come true with no ring, as a GPU's progress does.
  void Poll(absl::FunctionRef<bool()> ready);

  // These let an event loop do the sleeping. After BeginSleep, check once more for work, and then
  // wait for the descriptor, which a ring or one of the sockets makes readable until the next
  // BeginSleep. The descriptor is the same each time, and must be opened first.
  absl::StatusOr<int> OpenDescriptor();
  void BeginSleep() const;
  // Until EndSleep, has each ring wake the threads that watch the doorbell's eventfd.
  void RingEventFd() const { doorbell_->state() |= Doorbell::kOnEventFd; }
  void EndSleep() const { doorbell_->state() &= ~(Doorbell::kOnFutex | Doorbell::kOnEventFd); }

  void set_busy_time(Clock::duration time) { busy_.set_busy_time(time); }
  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }
  Pace pace() const { return pace_; }

 private:
  static constexpr int kEagerPolls = 512;

  using Predicate = BusyWaiter::Predicate;

  bool KeepWaiting(Predicate probably_ready, Predicate ready, Deadline deadline);
  bool Sleep(Predicate ready, Deadline until) const;

  std::shared_ptr<Doorbell> doorbell_;
  // It is opened only for sockets or an event loop.
  UniqueFd epoll_;
  Pace pace_;
  // There are sockets, so a poll may make a system call.
  bool costly_polls_ = false;
  BusyWaiter busy_;
};

}  // namespace daglane
