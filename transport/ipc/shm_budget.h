// A node's limit on the shared memory of channels.
//
// Slots grow with no help from the daemon, so what each graph uses is counted in shared memory too.
// There is no running total, which a process could leave wrong by dying between two additions. Each
// graph has one word, the total is the sum of those, and the daemon clears the word when the graph
// ends.
#pragma once

#include <memory>
#include <mutex>

#include "transport/ipc/shared_memory.h"

namespace daglane {

// Thread-safe.
class ShmBudget {
 public:
  static absl::StatusOr<std::shared_ptr<ShmBudget>> Create(uint64_t limit);
  static absl::StatusOr<std::shared_ptr<ShmBudget>> Open(const UniqueFd& file);

  // Only its creator has this, and opens and closes accounts.
  int fd() const { return file_.get(); }
  absl::StatusOr<uint32_t> OpenAccount();
  // What is charged to it from now on is not counted.
  void CloseAccount(uint32_t account);

  uint64_t limit() const;
  uint64_t used() const;

  // Fails, and charges nothing, if that would exceed the limit.
  absl::Status Charge(uint32_t account, uint64_t bytes);
  void Refund(uint32_t account, uint64_t bytes) { Add(account, -bytes); }

 private:
  struct State;

  explicit ShmBudget(Mapping mapping) : mapping_(std::move(mapping)) {}

  State& state() const { return *reinterpret_cast<State*>(mapping_.data()); }
  void Add(uint32_t account, uint64_t bytes);

  UniqueFd file_;
  Mapping mapping_;
  std::mutex mutex_;
};

// One graph's. Without a budget, there is no limit.
struct Account {
  absl::Status Charge(uint64_t bytes) const {
    return budget != nullptr ? budget->Charge(id, bytes) : absl::OkStatus();
  }
  void Refund(uint64_t bytes) const {
    if (budget != nullptr) budget->Refund(id, bytes);
  }

  std::shared_ptr<ShmBudget> budget;
  uint32_t id = 0;
};

}  // namespace daglane
