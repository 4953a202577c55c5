// What a shared-memory channel's file holds.
//
//   Header | a ReaderCursor for each reader | a holder count for each slot | the ring of Entry
//   the first `depth` slots at their first size, side by side
//   at kRegionBytes * (1 + s), for each slot s: where it lives once it has grown
//
// The file is sparse, so a slot grows with no help from the daemon and no descriptor to pass.
// Nothing here is a lock. If one end is killed, the others merely stop seeing progress, and the
// daemon ends the graph.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace daglane::shm {

// The largest that a slot can grow.
inline constexpr uint64_t kRegionBytes = uint64_t{1} << 38;

// How many slots each end may keep views of. The channel has that many extra for every end, so kept
// values never take from its depth. Past that, a reader copies and a writer lends nothing.
inline constexpr int kSpareSlots = 2;

// A reader publishes its cursor only after this many entries, since that costs a fence.
inline constexpr uint32_t kCursorStride = 16;

struct Geometry {
  uint32_t num_readers = 1;
  uint32_t depth = 1;
  uint64_t slot_bytes = 0;

  uint32_t num_slots() const { return depth + (kSpareSlots * (num_readers + 1)); }
  // Enough that `depth` are usable however far the cursors lag.
  uint32_t num_entries() const { return std::bit_ceil(depth + kCursorStride); }
};

struct Header {
  // Written once, before the file is shared.
  Geometry geometry;
  // Set while the writer finds no room. Only then do readers ring its doorbell.
  alignas(64) std::atomic<uint32_t> writer_waiting;
};

struct alignas(64) ReaderCursor {
  // How many entries this reader has finished with, rounded down to kCursorStride. It wraps.
  std::atomic<uint32_t> consumed;
};

// A slot's holders are the writer while it fills or views it, and each reader until it has read the
// value and dropped its views. Whoever takes the count from 0 to 1 has the slot to itself.
using HolderCount = std::atomic<uint32_t>;

// Where a value that did not fit its Entry lies.
struct SlotReference {
  uint32_t slot;
  // Somebody else can see the slot too, so a reader must not change it.
  uint32_t shared;
  uint64_t size;
  // The size to which the slot has grown, or 0 if it is still where it began.
  uint64_t grown_bytes;
};

// One value. A small one shares a cache line with its sequence number, so it reaches the reader in
// one transfer between cores.
struct alignas(64) Entry {
  static constexpr uint32_t kInSlot = ~uint32_t{0};

  // Stored last: one more than the number of entries before this one. It wraps.
  std::atomic<uint32_t> sequence;
  // The size of the encoded value in `payload`, or kInSlot if that holds a SlotReference.
  uint32_t size;
  std::array<std::byte, 248> payload;
};

static_assert(std::atomic<uint32_t>::is_always_lock_free && sizeof(Entry) == 256);

}  // namespace daglane::shm
