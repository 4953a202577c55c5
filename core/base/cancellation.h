// How a thread that is blocked in a call to a daemon learns that its caller has given up, as a
// Python program does on Ctrl-C.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace daglane {

// How often a blocked thread asks whether it has been cancelled.
inline constexpr std::chrono::milliseconds kCancelCheck(20);

// While one of these exists, the blocking calls of its thread give up once `is_cancelled` is true.
class CancellationScope {
 public:
  explicit CancellationScope(std::function<bool()> is_cancelled)
      : is_cancelled_(std::move(is_cancelled)), outer_(std::exchange(Innermost(), this)) {}
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope() { Innermost() = outer_; }

  // False on a thread that has no scope. Hold no lock, since this may run the caller's own code.
  static bool IsCancelled() { return Innermost() != nullptr && Innermost()->is_cancelled_(); }

 private:
  static const CancellationScope*& Innermost() {
    thread_local const CancellationScope* innermost = nullptr;
    return innermost;
  }

  const std::function<bool()> is_cancelled_;
  const CancellationScope* const outer_;
};

inline absl::Status CallCancelled() { return absl::CancelledError("the call was cancelled."); }

// Waits for a condition that `mutex` guards, and that stays true once it is.
inline absl::Status AwaitUnlessCancelled(absl::Mutex& mutex, const absl::Condition& condition) {
  while (true) {
    const bool is_true = mutex.LockWhenWithTimeout(condition, absl::FromChrono(kCancelCheck));
    mutex.unlock();
    if (is_true) return absl::OkStatus();
    if (CancellationScope::IsCancelled()) return CallCancelled();
  }
}

}  // namespace daglane
