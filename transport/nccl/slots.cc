#include "transport/nccl/slots.h"

#include <algorithm>

#include "transport/shm/segment_layout.h"

namespace daglane::nccl {

Slot::~Slot() {
  if (transferred.Passed().value_or(true)) return;
  // The compute stream must not wait for a transfer, since that waits for a peer.
  CUstream transfer = cuda::TheDevice().transfer;
  if (cuda::Follow(transfer, cuda::TheDevice().compute).ok()) memory.FreeOn(transfer);
}

absl::StatusOr<Slots> Slots::Create(const Route& route, CUstream filler) {
  Slots slots(route, filler);
  while (slots.entries_.size() < slots.depth_) {
    ASSIGN_OR_RETURN(slots.entries_.emplace_back().slot, slots.NewSlot(route.slot_bytes));
  }
  return slots;
}

// The lowest slot that is idle already, so that few grow, or else the one that will be first.
absl::StatusOr<std::shared_ptr<Slot>> Slots::Take(size_t bytes) {
  Entry* chosen = nullptr;
  size_t unleased = 0;
  bool idle = false;
  for (auto entry = entries_.begin(); entry != entries_.end() && !idle; ++entry) {
    if (entry->slot->leased) continue;
    ++unleased;
    ASSIGN_OR_RETURN(idle, Emptied(*entry->slot).Passed());
    if (idle || chosen == nullptr || entry->last_use < chosen->last_use) chosen = &*entry;
  }
  // Kept tensors must not take from the depth. Past the spares, a slot is left to its tensors.
  //
  // A sender takes a new slot rather than make its compute stream wait for a peer. The channel's
  // depth bounds how many it has under way.
  if (!idle && (unleased < depth_ || filler_ == cuda::TheDevice().compute)) {
    ASSIGN_OR_RETURN(std::shared_ptr<Slot> slot, NewSlot(bytes));
    if (entries_.size() == depth_ + shm::kSpareSlots) {
      entries_.erase(std::ranges::min_element(entries_, {}, [](const Entry& entry) {
        return std::pair(!entry.slot->leased, entry.last_use);
      }));
    }
    chosen = &entries_.emplace_back(std::move(slot));
  } else if (const size_t size = chosen->slot->memory.size(); size < bytes) {
    ASSIGN_OR_RETURN(chosen->slot, NewSlot(cuda::GrownSize(size, bytes)));
  } else if (!idle) {
    RETURN_IF_ERROR(Emptied(*chosen->slot).Precede(filler_));
  }
  chosen->last_use = ++uses_;
  return chosen->slot;
}

bool Slots::Has(const std::shared_ptr<Slot>& slot) const {
  return std::ranges::count(entries_, slot, &Entry::slot) != 0;
}

absl::StatusOr<std::shared_ptr<Slot>> Slots::NewSlot(size_t bytes) const {
  ASSIGN_OR_RETURN(cuda::Event computed, cuda::Event::Create());
  ASSIGN_OR_RETURN(cuda::Event transferred, cuda::Event::Create());
  ASSIGN_OR_RETURN(cuda::Buffer memory, cuda::Buffer::Allocate(bytes, filler_));
  // The compute stream frees the memory, so it must first wait for the stream that allocated it.
  if (filler_ != cuda::TheDevice().compute) RETURN_IF_ERROR(transferred.Record(filler_));
  return std::make_shared<Slot>(std::move(memory), std::move(computed), std::move(transferred));
}

const cuda::Event& Slots::Emptied(const Slot& slot) const {
  return filler_ == cuda::TheDevice().compute ? slot.transferred : slot.computed;
}

}  // namespace daglane::nccl
