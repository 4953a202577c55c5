#include "worker/program/job_runner.h"

#include "core/base/thread.h"

namespace daglane::worker {

JobRunner::~JobRunner() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_stopping = true;
  shared_->changed.notify_all();
}

void JobRunner::Start(std::unique_ptr<Job> job, OnFinished on_finished) {
  ++num_running_;
  const bool is_async = job->task().is_async();
  auto started = std::make_unique<Started>(std::move(job), std::move(on_finished));
  if (is_async) return Invoke(shared_, std::move(started));
  std::unique_lock lock(shared_->mutex);
  if (shared_->num_idle <= shared_->waiting.size()) {
    absl::StatusOr<std::jthread> thread = StartThread("daglane-method", Serve, shared_);
    if (thread.ok()) {
      threads_.push_back(*std::move(thread));
      ++shared_->num_idle;
    } else {
      lock.unlock();
      Value failure = TaskFailure(started->job->task().site(), thread.status());
      return Return(*shared_, std::move(started), std::move(failure));
    }
  }
  shared_->waiting.push_back(std::move(started));
  shared_->changed.notify_one();
}

void JobRunner::Serve(const std::shared_ptr<Shared>& shared) {
  std::unique_lock lock(shared->mutex);
  while (true) {
    shared->changed.wait(lock, [&] { return shared->is_stopping || !shared->waiting.empty(); });
    if (shared->is_stopping) return;
    StartedPtr started = std::move(shared->waiting.front());
    shared->waiting.pop_front();
    --shared->num_idle;
    lock.unlock();
    Invoke(shared, std::move(started));
    lock.lock();
    ++shared->num_idle;
  }
}

void JobRunner::Invoke(const std::shared_ptr<Shared>& shared, StartedPtr started) {
  Task& task = started->job->task();
  Task::Invocation invocation;
  Value failure = CatchErrors([&] { return invocation = started->job->Prepare(), Value(); });
  if (IsError(failure)) return Return(*shared, std::move(started), std::move(failure));
  task.InvokeConcurrently(invocation,
                          [shared, started = std::move(started)](Value returned) mutable {
                            Return(*shared, std::move(started), std::move(returned));
                          });
}

void JobRunner::Return(Shared& shared, StartedPtr started, Value returned) {
  started->returned = std::move(returned);
  {
    const std::scoped_lock lock(shared.mutex);
    shared.returned.push_back(std::move(started));
    shared.has_returned = true;
  }
  shared.doorbell->Ring();
}

void JobRunner::Reap() {
  std::unique_lock lock(shared_->mutex);
  const std::vector<StartedPtr> returned = std::exchange(shared_->returned, {});
  shared_->has_returned = false;
  lock.unlock();
  for (const StartedPtr& each : returned) {
    --num_running_;
    each->job->Finish(std::move(each->returned));
    each->on_finished(*each->job);
  }
}

}  // namespace daglane::worker
