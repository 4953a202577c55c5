// One graph's share of a node's budget. It outlasts a deployment, so that no other graph can take
// the room while an actor is restarted.
#pragma once

#include <optional>

#include "core/base/status.h"
#include "transport/ipc/shm_budget.h"

namespace daglane::daemon {

class ShmReservation {
 public:
  explicit ShmReservation(std::shared_ptr<ShmBudget> budget) : budget_(std::move(budget)) {}
  ~ShmReservation() { Release(); }

  // An empty account, in place of the last deployment's.
  absl::StatusOr<Account> Renew() {
    Release();
    ASSIGN_OR_RETURN(account_, budget_->OpenAccount());
    return Account{budget_, *account_};
  }

  void Release() {
    if (const auto open = std::exchange(account_, std::nullopt)) budget_->CloseAccount(*open);
  }

 private:
  const std::shared_ptr<ShmBudget> budget_;
  std::optional<uint32_t> account_;
};

}  // namespace daglane::daemon
