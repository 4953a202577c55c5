// How a Value keeps the slot that it views.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "transport/shm/segment.h"

namespace daglane::shm {

// The slots that values from one end of a channel are viewing. It outlives that end if they do.
class Lender {
 public:
  explicit Lender(std::shared_ptr<Segment> segment) : segment_(std::move(segment)) {}

  bool has_spare() const { return lent_.load(std::memory_order_relaxed) < kSpareSlots; }

  // The end is gone. From now on the views are all that keeps the channel's memory.
  void Close() {
    closed_ = true;
    if (lent_ != 0) segment_->RetireFreeSlots();
  }

 private:
  friend class Lease;

  std::shared_ptr<Segment> segment_;
  std::atomic<int> lent_ = 0;
  std::atomic<bool> closed_ = false;
};

// Takes over one hold on a slot, and gives it up when destroyed, on whatever thread that is. That
// rings no doorbell: the writer is owed only `depth` slots, and leases are on the spare ones.
class Lease {
 public:
  Lease(std::shared_ptr<Lender> lender, uint32_t slot) : lender_(std::move(lender)), slot_(slot) {
    ++lender_->lent_;
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    ForkGuard& fork_guard = lender_->segment_->fork_guard();
    if (fork_guard.IsInherited(slot_)) return;
    if (holding_) {
      fork_guard.EndView(slot_);
      --lender_->segment_->holders()[slot_];
    }
    --lender_->lent_;
    if (lender_->closed_) lender_->segment_->RetireFreeSlots();
  }

  const Lender* lender() const { return lender_.get(); }
  uint32_t slot() const { return slot_; }

  // Call once the slot is mapped at its full size, before a value views it.
  void BeginView() const {
    lender_->segment_->fork_guard().BeginView(slot_, lender_->segment_->memory(slot_));
  }

  // Passes the hold back to the caller.
  void Surrender() {
    lender_->segment_->fork_guard().EndView(slot_);
    holding_ = false;
  }

 private:
  std::shared_ptr<Lender> lender_;
  uint32_t slot_;
  bool holding_ = true;
};

}  // namespace daglane::shm
