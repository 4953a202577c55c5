// The ordinary calls that their clients have cancelled. A cancellation comes through the daemon, so
// it may reach the worker before its call does, or after the call has run.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <utility>

namespace daglane::worker {

// Thread-safe. A call is known by the source and the number in its ticket.
class CancelledCalls {
 public:
  void Add(uint64_t source, uint64_t number) {
    const std::scoped_lock lock(mutex_);
    // Those of clients that have gone would otherwise pile up.
    if (calls_.size() == kMostCalls) calls_.erase(calls_.begin());
    calls_.emplace(source, number);
    is_empty_ = false;
  }

  // Says whether a call that is about to start has been cancelled. A source's calls start in order,
  // so this forgets the call and the earlier ones.
  bool Take(uint64_t source, uint64_t number) {
    if (is_empty_.load(std::memory_order_acquire)) [[likely]] {
      return false;
    }
    const std::scoped_lock lock(mutex_);
    const bool is_cancelled = calls_.contains({source, number});
    calls_.erase(calls_.lower_bound({source, 0}), calls_.upper_bound({source, number}));
    is_empty_ = calls_.empty();
    return is_cancelled;
  }

 private:
  static constexpr size_t kMostCalls = 1 << 16;

  std::atomic<bool> is_empty_ = true;
  std::mutex mutex_;
  std::set<std::pair<uint64_t, uint64_t>> calls_;
};

}  // namespace daglane::worker
