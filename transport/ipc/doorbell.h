// How one process tells another that there may be work: a word in shared memory and an eventfd.
//
// A waiter marks the word, checks once more for work, and sleeps. A ringer publishes work and then
// reads the word, and makes a system call only if it is marked. All four accesses are sequentially
// consistent, so at least one side sees the other's store, and no wake-up is lost.
//
// A waiter sleeps on the word itself, as a futex. Only one that must also wake for sockets, or for
// its own event loop, sleeps on the eventfd. A ringer never changes the word apart from the system
// call that wakes the waiter, so it may be killed at any point without harming the waiter.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/base/deadline.h"
#include "core/base/file.h"
#include "transport/ipc/shared_memory.h"

namespace daglane {

class Doorbell {
 public:
  static absl::StatusOr<std::shared_ptr<Doorbell>> Create();

  // The doorbell whose page_fd() and event_fd() these are. A process keeps only one eventfd open
  // for a doorbell, however often it opens that.
  static absl::StatusOr<std::shared_ptr<Doorbell>> Open(const UniqueFd& page, UniqueFd event);

  // Call after publishing work with a sequentially consistent store.
  void Ring() const {
    if (const uint32_t marks = state().load(); marks != 0) Wake(marks);
  }

  // Rings, and also wakes whoever watches the eventfd without having marked the word. A background
  // thread does that, so that it sleeps through the ordinary rings.
  void RingAll() const { Wake(state().load() | kOnEventFd); }

  // Whether somebody's poll loop is waiting for it.
  bool watched() const { return state().load(std::memory_order_relaxed) >= kWatched; }

  // Only the doorbell that Create made has a page_fd().
  int page_fd() const { return page_.get(); }
  int event_fd() const { return event_.get(); }

 private:
  friend class DoorbellWatch;
  friend class Waiter;

  // The waiter is asleep on the futex, or on the eventfd.
  static constexpr uint32_t kOnFutex = 1;
  static constexpr uint32_t kOnEventFd = 2;
  // The rest of the word counts DoorbellWatches, in this unit. They need the eventfd too.
  static constexpr uint32_t kWatched = 4;

  Doorbell(UniqueFd event, Mapping mapping)
      : event_(std::move(event)), mapping_(std::move(mapping)) {}

  static absl::StatusOr<std::shared_ptr<Doorbell>> Map(const UniqueFd& page, UniqueFd event);

  std::atomic<uint32_t>& state() const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(mapping_.data());
  }

  void Wake(uint32_t marks) const;
  // Sleeps while the word is `marks`. It may return early.
  void SleepOnFutex(uint32_t marks, Deadline until) const;

  UniqueFd page_;
  // It is never read. Its watchers are edge-triggered, so each write wakes all of them once.
  UniqueFd event_;
  Mapping mapping_;
};

}  // namespace daglane
