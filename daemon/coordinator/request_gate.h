// What gRPC's threads need to start an execution without the control loop: whether the daemon still
// takes requests, and the queues of the graphs that it feeds.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/coordinator/execution_queue.h"

namespace daglane::daemon {

// Thread-safe. It must be owned by a shared pointer.
class RequestGate : public std::enable_shared_from_this<RequestGate> {
 public:
  // A drain waits until every one of these has been destroyed.
  using Pass = std::shared_ptr<void>;

  explicit RequestGate(std::string node) : node_(std::move(node)) {}

  const std::string& node() const { return node_; }

  // Fails once the daemon is stopping.
  absl::Status CheckOpen() const {
    if (!is_closed_) return absl::OkStatus();
    return absl::UnavailableError("the daemon of node " + Quote(node_) + " is stopping.");
  }
  absl::StatusOr<Pass> Enter() {
    // Counting first means that a drain either waits for this request or has been seen by it.
    ++num_passes_;
    Pass pass(nullptr, [self = shared_from_this()](void* /*null*/) { --self->num_passes_; });
    RETURN_IF_ERROR(CheckOpen());
    return pass;
  }
  void Close() { is_closed_ = true; }
  bool is_empty() const { return num_passes_ == 0; }

  void AddQueue(const std::string& graph, uint32_t instance,
                std::shared_ptr<ExecutionQueue> queue) {
    const absl::MutexLock lock(mutex_);
    queues_[graph] = {instance, std::move(queue)};
  }
  void RemoveQueue(const std::string& graph) {
    const absl::MutexLock lock(mutex_);
    queues_.erase(graph);
  }
  // Null if there is none, and then only the control loop can say why. An `instance` of 0 stands
  // for any.
  std::shared_ptr<ExecutionQueue> FindQueue(const std::string& graph, uint32_t instance) const {
    const absl::MutexLock lock(mutex_);
    const auto found = queues_.find(graph);
    const bool matches =
        found != queues_.end() && (instance == 0 || instance == found->second.instance);
    return matches ? found->second.queue : nullptr;
  }

 private:
  struct Entry {
    uint32_t instance = 0;
    std::shared_ptr<ExecutionQueue> queue;
  };

  const std::string node_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<int> num_passes_ = 0;
  mutable absl::Mutex mutex_;
  std::map<std::string, Entry> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace daglane::daemon
