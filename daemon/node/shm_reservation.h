// One graph's part of a node's budget. It outlasts a wiring, so that no other graph can take the
// room while an actor is restarted.
#pragma once

#include <mutex>
#include <optional>

#include "core/base/status.h"
#include "transport/ipc/shm_budget.h"

namespace daglane::daemon {

// Thread-safe.
class ShmReservation {
 public:
  explicit ShmReservation(std::shared_ptr<ShmBudget> budget) : budget_(std::move(budget)) {}
  ~ShmReservation() { Release(); }

  // An empty account, in place of the last wiring's.
  absl::StatusOr<Account> Renew() {
    const std::scoped_lock lock(mutex_);
    Close();
    ASSIGN_OR_RETURN(account_, budget_->OpenAccount());
    return Account{budget_, *account_};
  }

  void Release() {
    const std::scoped_lock lock(mutex_);
    Close();
  }

 private:
  void Close() {
    if (const auto open = std::exchange(account_, std::nullopt)) budget_->CloseAccount(*open);
  }

  const std::shared_ptr<ShmBudget> budget_;
  std::mutex mutex_;
  std::optional<uint32_t> account_;
};

}  // namespace daglane::daemon
