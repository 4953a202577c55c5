// The memory at one end of an NCCL channel. The compute and transfer streams take turns with each
// slot, so a transfer overlaps the work on the others.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "transport/cuda/event.h"
#include "transport/cuda/memory.h"

namespace daglane::nccl {

struct Slot {
  // Its memory is freed after its last transfer.
  ~Slot();

  cuda::Buffer memory;
  // The end of each stream's latest turn.
  cuda::Event computed;
  cuda::Event transferred;
  std::atomic<bool> leased = false;
};

// Keeps a slot from reuse, for the tensors that lie in it.
class Lease {
 public:
  explicit Lease(std::shared_ptr<Slot> slot) : slot_(std::move(slot)) { slot_->leased = true; }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    // Recording fails while the actor captures a blocking stream, and the slot is then not reused.
    if (slot_->computed.Record(cuda::TheDevice().compute).ok()) slot_->leased = false;
  }

  const std::shared_ptr<Slot>& slot() const { return slot_; }

 private:
  std::shared_ptr<Slot> slot_;
};

class Slots {
 public:
  // `filler` is the stream that writes them.
  static absl::StatusOr<Slots> Create(const Route& route, CUstream filler);

  // A slot with room for `bytes`, which the filler may write from now on in its order.
  absl::StatusOr<std::shared_ptr<Slot>> Take(size_t bytes);

  bool Has(const std::shared_ptr<Slot>& slot) const;

 private:
  Slots(const Route& route, CUstream filler) : depth_(route.depth), filler_(filler) {}

  absl::StatusOr<std::shared_ptr<Slot>> NewSlot(size_t bytes) const;
  // The end of the other stream's turn.
  const cuda::Event& Emptied(const Slot& slot) const;

  struct Entry {
    std::shared_ptr<Slot> slot;
    uint64_t last_use = 0;
  };

  size_t depth_;
  CUstream filler_;
  std::vector<Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace daglane::nccl
