// How one process tells another that there may be work: a word in shared memory and an eventfd.
//
// A waiter sets the word, checks once more for work, and sleeps. A ringer publishes work and then
// reads the word, and makes a system call only if it is set. All four accesses are sequentially
// consistent, so at least one side sees the other's store, and no wake-up is lost. Either may be
// killed at any point without harming the other.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/base/file.h"
#include "transport/ipc/shared_memory.h"

namespace daglane {

class Doorbell {
 public:
  static absl::StatusOr<std::shared_ptr<Doorbell>> Create();

  // The same doorbell as the one whose page_fd() and event_fd() these are.
  static absl::StatusOr<std::shared_ptr<Doorbell>> Open(UniqueFd page, UniqueFd event);

  // Call after publishing work with a sequentially consistent store.
  void Ring() const {
    if (state().load() != 0) Wake();
  }

  // Whether somebody's poll loop is waiting for it.
  bool watched() const { return state().load(std::memory_order_relaxed) >= kWatched; }

  int page_fd() const { return page_.get(); }
  int event_fd() const { return event_.get(); }

 private:
  friend class DoorbellWatch;
  friend class Waiter;

  // The next ring must signal the eventfd.
  static constexpr uint32_t kAsleep = 1;
  // The rest of the word counts DoorbellWatches, in this unit. While there are any, every ring
  // must.
  static constexpr uint32_t kWatched = 2;

  Doorbell(UniqueFd page, UniqueFd event, Mapping mapping)
      : page_(std::move(page)), event_(std::move(event)), mapping_(std::move(mapping)) {}

  std::atomic<uint32_t>& state() const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(mapping_.data());
  }

  void Wake() const;

  UniqueFd page_;
  // Never read. Its watchers are edge-triggered, so each write wakes all of them once.
  UniqueFd event_;
  Mapping mapping_;
};

}  // namespace daglane
