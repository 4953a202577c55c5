// A descriptor for a caller's own poll loop: readable when there may be a result to collect.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/base/file.h"
#include "transport/ipc/waiter.h"

namespace daglane::client {

// It is readable after the doorbell has rung, and for as long as a count is above zero. Until it is
// opened, it only counts, and costs no system call. Any thread may use it.
class ReadyDescriptor {
 public:
  // The same descriptor each time.
  absl::StatusOr<int> Open(std::shared_ptr<Doorbell> doorbell);
  bool is_open() const { return open_; }

  void Raise() {
    if (count_++ == 0 && open_) Synchronise();
  }
  void Lower() {
    if (--count_ == 0 && open_) Synchronise();
  }

  // As for a DoorbellWatch. Requires is_open().
  void Acknowledge() const { watch_->Acknowledge(); }

 private:
  void Synchronise();

  std::atomic<size_t> count_ = 0;
  std::atomic<bool> open_ = false;
  std::mutex mutex_;
  // It watches `level_` too.
  std::optional<DoorbellWatch> watch_;
  // An eventfd that is readable while the count is above zero.
  UniqueFd level_;
};

}  // namespace daglane::client
