#include "core/value/object_pool.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "core/base/spin_lock.h"

namespace daglane {
namespace {

// A block of class c has 2^c bytes, header included. The pages of one that its user never touched
// cost nothing, so rounding up is cheap. Larger blocks have class 0 and are never kept, unless
// their class is reserved.
constexpr uint64_t kSmallestClass = 8;
constexpr uint64_t kLargestClass = 28;

// Enough for a pipeline's worth of small values or a few large ones, in each class.
constexpr size_t MaxKept(uint64_t size_class) {
  return size_class > kLargestClass ? 0 : std::max<size_t>(2, (size_t{32} << 20) >> size_class);
}

uint64_t BlockBytes(uint64_t size) { return (size + DAGLANE_PAYLOAD_OFFSET + 63) / 64 * 64; }

uint64_t ClassOf(uint64_t size) {
  return std::max<uint64_t>(std::bit_width(BlockBytes(size) - 1), kSmallestClass);
}

struct FreeBlock {
  FreeBlock* next;
};

// Shared by all threads, since one often allocates what another frees.
struct alignas(64) FreeList {
  SpinLock lock;
  FreeBlock* first = nullptr;
  size_t length = 0;
  // How many more it may keep.
  std::atomic<size_t> reserved = 0;
};

constinit std::array<FreeList, 64> free_lists;

void* Reuse(uint64_t size_class, size_t leave = 0) {
  FreeList& list = free_lists[size_class];
  const std::scoped_lock lock(list.lock);
  FreeBlock* block = list.first;
  if (list.length <= leave) return nullptr;
  list.first = block->next;
  --list.length;
  ASAN_UNPOISON_MEMORY_REGION(block, size_t{1} << size_class);
  return block;
}

bool Keep(void* memory, uint64_t size_class) {
  FreeList& list = free_lists[size_class];
  const std::scoped_lock lock(list.lock);
  if (list.length >= MaxKept(size_class) + list.reserved) return false;
  list.first = ::new (memory) FreeBlock{list.first};
  ++list.length;
  ASAN_POISON_MEMORY_REGION(list.first + 1, (size_t{1} << size_class) - sizeof(FreeBlock));
  return true;
}

}  // namespace

void TrimObjectPool() {
  for (uint64_t size_class = kSmallestClass; size_class < free_lists.size(); ++size_class) {
    while (void* block = Reuse(size_class, free_lists[size_class].reserved)) std::free(block);
  }
}

Reservation::~Reservation() {
  for (size_t i = 0; i < demands_.size(); ++i) free_lists[i].reserved -= demands_[i].committed;
}

void Reservation::Begin(size_t size) {
  Demand& demand = demands_[ClassOf(size)];
  demand.peak = std::max(demand.peak, ++demand.live);
  demand.largest = std::max(demand.largest, size);
}

void Reservation::End(size_t size) { --demands_[ClassOf(size)].live; }

bool Reservation::Commit() {
  std::vector<detail::Handle> blocks;
  for (size_t size_class = 0; Demand& demand : demands_) {
    free_lists[size_class++].reserved += demand.committed = demand.peak;
    for (size_t i = 0; i < demand.peak; ++i) {
      daglane_object* block = blocks.emplace_back(daglane_allocate(demand.largest)).get();
      if (block == nullptr) return false;
      std::memset(detail::Payload<std::byte>(block), 0, demand.largest);
    }
  }
  return true;
}

}  // namespace daglane

daglane_object* daglane_allocate(uint64_t size) {
  if (size > uint64_t{1} << 62) return nullptr;
  uint64_t bytes = daglane::BlockBytes(size);
  uint64_t size_class = daglane::ClassOf(size);
  void* block = nullptr;
  if (size_class <= daglane::kLargestClass || daglane::free_lists[size_class].reserved != 0) {
    block = daglane::Reuse(size_class);
    bytes = uint64_t{1} << size_class;
  } else {
    size_class = 0;
  }
  if (block == nullptr) block = std::aligned_alloc(DAGLANE_PAYLOAD_OFFSET, bytes);
  if (block == nullptr) return nullptr;
  return ::new (block) daglane_object{.references = 1, .size_class = size_class};
}

void daglane_free(daglane_object* object) {
  if (object->finalize != nullptr) object->finalize(object);
  const daglane_value* values = daglane::detail::Payload<daglane_value>(object);
  for (uint64_t i = 0; i < object->num_values; ++i) daglane::detail::Release(values[i].owner);
  if (object->size_class == 0 || !daglane::Keep(object, object->size_class)) std::free(object);
}
