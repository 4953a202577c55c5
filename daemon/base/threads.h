// The daemon's threads, apart from the control loop and those that libraries start. All of them
// start with the daemon, so no request can fail for lack of one.
#pragma once

#include <memory>
#include <vector>

#include "core/async/thread_pool.h"

namespace daglane::daemon {

class Threads {
 public:
  static absl::StatusOr<Threads> Start(int num_data_threads);

  // For work that blocks or takes long: planning, making channels, files and DNS.
  const ThreadPool& pool() const { return *pool_; }

  // Starts each actor's first worker, so that many of those hold up no plan.
  const ThreadPool& spawner() const { return *spawner_; }
  // Starts the later ones. A death is reported only once the next worker has started, so this must
  // wait behind nothing else.
  const ThreadPool& respawner() const { return *respawner_; }

  // The loop of each data thread in turn, to drive the feeder of one more graph.
  const EventLoop& NextDataLoop() { return data_[next_data_++ % data_.size()]->loop(); }

 private:
  Threads() = default;

  std::unique_ptr<ThreadPool> pool_;
  std::unique_ptr<ThreadPool> spawner_;
  std::unique_ptr<ThreadPool> respawner_;
  std::vector<std::unique_ptr<ThreadPool>> data_;
  size_t next_data_ = 0;
};

// One for each four cores, and from 1 to 4.
int DefaultNumDataThreads();

// Turns an exception into a failure, so that running out of memory fails one request alone.
template <class Result>
Async<Result> CatchExceptions(Async<Result> coroutine) {
  try {
    co_return co_await coroutine;
  } catch (const std::exception& error) {
    co_return absl::ResourceExhaustedError(
        absl::StrCat("the daemon could not serve this: ", error.what()));
  }
}

}  // namespace daglane::daemon
