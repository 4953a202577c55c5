// The process groups in which this worker's actor has a rank. They belong to the process, as
// PyTorch's own do, and so any thread can reach them from anywhere in the actor's code.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "transport/process_group/process_group.h"

namespace daglane::worker {

// Thread-safe.
class ProcessGroups {
 public:
  static ProcessGroups& OfThisProcess();

  // It does not wait for the other ranks.
  absl::StatusOr<std::shared_ptr<group::ProcessGroup>> Join(
      const internal::GroupMessage::Join& join);

  // Tells every group that an ordinary call begins. It costs one load in an actor that has had
  // none.
  static void NoteCall(std::string_view method) {
    if (has_joined.load(std::memory_order_relaxed)) [[unlikely]] {
      OfThisProcess().CountCall(method);
    }
  }
  // Tells every group that a call or a task has ended with that error value.
  void NoteRaise(group::ExecutionId execution, std::string_view method, const Value& error);

 private:
  void CountCall(std::string_view method);

  static inline std::atomic<bool> has_joined = false;

  std::mutex mutex_;
  std::vector<std::weak_ptr<group::ProcessGroup>> groups_;
};

}  // namespace daglane::worker
