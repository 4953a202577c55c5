// One process's mapping of a shared-memory channel.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transport/ipc/shm_budget.h"
#include "transport/shm/fork_guard.h"
#include "transport/shm/segment_layout.h"

namespace daglane::shm {

// Makes a channel's file, with its first slots reserved.
absl::StatusOr<UniqueFd> CreateChannelFile(Geometry geometry, const Account& account = {});

class Segment {
 public:
  enum class Role { kWriter, kReader };

  // Where there are several readers, their slots are mapped read-only. A writer charges
  // `account` as they grow.
  static absl::StatusOr<std::shared_ptr<Segment>> Open(UniqueFd file, Role role,
                                                       Account account = {});

  const Geometry& geometry() const { return geometry_; }
  Header& header() const { return *reinterpret_cast<Header*>(control_.data()); }
  std::span<ReaderCursor> cursors() const { return cursors_; }
  std::span<HolderCount> holders() const { return holders_; }
  Entry& entry(uint32_t index) const { return ring_[index & (ring_.size() - 1)]; }

  ForkGuard& fork_guard() { return *fork_guard_; }

  // The calls that take a slot are for one of its holders.

  // Empty for a spare slot that has never been used.
  std::span<std::byte> memory(uint32_t slot) const { return slots_[slot].memory; }
  uint64_t grown_bytes(uint32_t slot) const { return slots_[slot].grown.size(); }

  // For the writer: makes room for at least `bytes`, and frees the slot's first memory.
  absl::Status Grow(uint32_t slot, uint64_t bytes);
  // For a reader: maps the slot at the size to which the writer grew it.
  absl::Status Follow(uint32_t slot, uint64_t grown_bytes);

  // Takes a slot that nobody holds.
  bool TryClaim(uint32_t slot) const {
    uint32_t none = 0;
    return holders_[slot].load() == 0 && holders_[slot].compare_exchange_strong(none, 1);
  }

  // Frees, for good, every slot that nobody holds. An end calls this when it is closed but a value
  // that user code keeps stops the file from vanishing.
  void RetireFreeSlots() const;

 private:
  struct Slot {
    std::span<std::byte> memory;
    Mapping grown;
  };

  Segment() = default;

  void DiscardFirstMemory(uint32_t slot) const;

  UniqueFd file_;
  Account account_;
  // A private copy, which no other process can change after it was checked.
  Geometry geometry_;
  Mapping::Access slot_access_{};
  Mapping control_;
  Mapping first_slots_;
  std::span<ReaderCursor> cursors_;
  std::span<HolderCount> holders_;
  std::span<Entry> ring_;
  std::vector<Slot> slots_;
  // It goes before the mappings do.
  std::optional<ForkGuard> fork_guard_;
};

}  // namespace daglane::shm
