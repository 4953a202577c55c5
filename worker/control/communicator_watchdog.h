// Looks after a worker's communicators from other threads, since the actor's own may be stuck in a
// method that waits for one of them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "transport/communicator.h"

namespace daglane::worker {

// Thread-safe. It lives until the process ends.
class CommunicatorWatchdog {
 public:
  // Hears, once for each graph, that a communicator has failed.
  using Alarm = std::function<void(const absl::Status& failure)>;

  // The communicators must stay until Forget, and so must `aborted`, which is set before they are.
  absl::Status Watch(uint32_t deployment, std::vector<Membership*> communicators,
                     std::atomic<bool>& aborted, Alarm alarm);

  // Starts to abort that graph's communicators, or with no graph, all.
  void Abort(std::optional<uint32_t> deployment);

  // Aborts them, and waits for that.
  void Forget(uint32_t deployment);

 private:
  struct Watched {
    std::vector<Membership*> communicators;
    std::atomic<bool>* aborted = nullptr;
    Alarm alarm;
    int failed_checks = 0;
    // One for each communicator, since the abort of one may wait for another's.
    std::vector<std::jthread> aborters;
  };

  [[noreturn]] void CheckPeriodically();

  std::mutex mutex_;
  std::map<uint32_t, Watched> deployments_;
  bool is_checking_ = false;
};

}  // namespace daglane::worker
