// Gives a forked child private copies of the slots that values are viewing.
//
// A fork copies private memory and shares the rest. So once the parent dropped a value, the child's
// view would show later values, and either process would see the other's changes. Instead, each
// viewed slot is copied just before the fork, and the child maps the copy in the slot's place.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

namespace daglane::shm {

// For the slots of one segment. Thread-safe.
class ForkGuard {
 public:
  explicit ForkGuard(size_t num_slots);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // Hold this while changing where a slot is mapped. No fork happens meanwhile.
  static std::unique_lock<std::mutex> LockMappings();

  // `memory` is whole pages.
  void BeginView(uint32_t slot, std::span<std::byte> memory) {
    views_[slot].size.store(memory.size(), std::memory_order_relaxed);
    views_[slot].data.store(memory.data(), std::memory_order_release);
  }
  void EndView(uint32_t slot) { views_[slot].data.store(nullptr, std::memory_order_release); }

  // Whether the view began before a fork of which this process is the child. The hold on the slot
  // is then the parent's.
  bool IsInherited(uint32_t slot) const { return views_[slot].is_inherited; }

 private:
  struct View {
    std::atomic<std::byte*> data;
    std::atomic<size_t> size;
    bool is_inherited = false;
    // These two are set only during a fork.
    std::span<std::byte> original;
    void* copy = nullptr;
  };

  static void CopyViews();
  static void DropCopies();
  static void MapCopies();

  std::vector<View> views_;
};

}  // namespace daglane::shm
