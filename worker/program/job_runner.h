// Runs the methods of an actor whose `max_concurrency` is above 1.
//
// The worker's own thread starts them, and takes their results. A plain method runs on a thread of
// a pool. An `async def` method is only scheduled, and defers its result.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "transport/ipc/doorbell.h"
#include "worker/program/job.h"

namespace daglane::worker {

class JobRunner {
 public:
  using OnFinished = absl::AnyInvocable<void(Job&)>;

  // `doorbell` is the worker's.
  JobRunner(int limit, bool takes_plain_methods, std::shared_ptr<Doorbell> doorbell)
      : limit_(limit),
        takes_plain_methods_(takes_plain_methods),
        shared_(std::make_shared<Shared>(std::move(doorbell))) {}
  // Waits for the methods that are running on the pool.
  ~JobRunner();

  bool takes_plain_methods() const { return takes_plain_methods_; }
  bool has_room() const { return num_running_ < limit_; }
  // Requires has_room(). Reap calls `on_finished`, after the job's Finish.
  void Start(std::unique_ptr<Job> job, OnFinished on_finished);

  bool CanReap() const { return shared_->has_returned; }
  void Reap();

 private:
  struct Started {
    std::unique_ptr<Job> job;
    OnFinished on_finished;
    Value returned;
  };
  using StartedPtr = std::unique_ptr<Started>;

  // A promise may be settled after the runner has gone.
  struct Shared {
    explicit Shared(std::shared_ptr<Doorbell> bell) : doorbell(std::move(bell)) {}

    const std::shared_ptr<Doorbell> doorbell;
    std::atomic<bool> has_returned = false;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<StartedPtr> waiting;
    std::vector<StartedPtr> returned;
    size_t num_idle = 0;
    bool is_stopping = false;
  };

  static void Invoke(const std::shared_ptr<Shared>& shared, StartedPtr started);
  static void Return(Shared& shared, StartedPtr started, Value returned);
  static void Serve(const std::shared_ptr<Shared>& shared);

  const int limit_;
  const bool takes_plain_methods_;
  int num_running_ = 0;
  const std::shared_ptr<Shared> shared_;
  // They start as they are needed.
  std::vector<std::jthread> threads_;
};

}  // namespace daglane::worker
