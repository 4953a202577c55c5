#include "transport/shm/fork_guard.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <set>
#include <utility>

#include "absl/base/no_destructor.h"

namespace daglane::shm {
namespace {

// A std::mutex, because the child of a fork unlocks it, and may not if it is an absl::Mutex.
std::mutex mappings_mutex;

std::set<ForkGuard*>& AllGuards() {
  static absl::NoDestructor<std::set<ForkGuard*>> guards;
  return *guards;
}

}  // namespace

ForkGuard::ForkGuard(size_t num_slots) : views_(num_slots) {
  [[maybe_unused]] static const int kOnce = pthread_atfork(CopyViews, DropCopies, MapCopies);
  const std::scoped_lock lock(mappings_mutex);
  AllGuards().insert(this);
}

ForkGuard::~ForkGuard() {
  const std::scoped_lock lock(mappings_mutex);
  AllGuards().erase(this);
}

std::unique_lock<std::mutex> ForkGuard::LockMappings() { return std::unique_lock(mappings_mutex); }

// The mutex stays locked until one of the next two functions runs.
void ForkGuard::CopyViews() {
  mappings_mutex.lock();
  for (ForkGuard* guard : AllGuards()) {
    for (View& view : guard->views_) {
      std::byte* data = view.data.load(std::memory_order_acquire);
      if (data == nullptr || view.is_inherited) continue;
      view.original = {data, view.size.load(std::memory_order_relaxed)};
      view.copy = mmap(nullptr, view.original.size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
      if (view.copy != MAP_FAILED) std::memcpy(view.copy, data, view.original.size());
    }
  }
}

void ForkGuard::DropCopies() {
  for (ForkGuard* guard : AllGuards()) {
    for (View& view : guard->views_) {
      void* copy = std::exchange(view.copy, nullptr);
      if (copy != nullptr && copy != MAP_FAILED) munmap(copy, view.original.size());
    }
  }
  mappings_mutex.unlock();
}

void ForkGuard::MapCopies() {
  for (ForkGuard* guard : AllGuards()) {
    for (View& view : guard->views_) {
      view.is_inherited |= view.data != nullptr;
      void* copy = std::exchange(view.copy, nullptr);
      if (copy == nullptr) continue;
      const std::span<std::byte> slot = view.original;
      // If there was no memory for a copy, reading the value crashes the child. That is better
      // than giving it another value's data.
      if (copy == MAP_FAILED || mremap(copy, slot.size(), slot.size(),
                                       MREMAP_MAYMOVE | MREMAP_FIXED, slot.data()) == MAP_FAILED)
        mprotect(slot.data(), slot.size(), PROT_NONE);
    }
  }
  mappings_mutex.unlock();
}

}  // namespace daglane::shm
