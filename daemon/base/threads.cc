#include "daemon/base/threads.h"

#include <algorithm>

namespace daglane::daemon {

absl::StatusOr<Threads> Threads::Start(int num_data_threads) {
  constexpr int kPoolSize = 4;
  Threads threads;
  ASSIGN_OR_RETURN(threads.pool_, ThreadPool::Start("daglane-pool", kPoolSize));
  ASSIGN_OR_RETURN(threads.spawner_, ThreadPool::Start("daglane-spawn", 1));
  ASSIGN_OR_RETURN(threads.respawner_, ThreadPool::Start("daglane-respawn", 1));
  for (int i = 0; i < num_data_threads; ++i) {
    ASSIGN_OR_RETURN(threads.data_.emplace_back(), ThreadPool::Start("daglane-data", 1));
  }
  // gRPC hangs or aborts if it cannot start its own threads, so check that there is room for them.
  const int for_grpc = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 4, 16) + 8;
  RETURN_IF_ERROR(ThreadPool::Start("daglane-check", for_grpc).status());
  return threads;
}

int DefaultNumDataThreads() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 4);
}

}  // namespace daglane::daemon
