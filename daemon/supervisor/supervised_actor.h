// An actor through all the workers that run it, one after another.
//
// A new worker is started at the moment that the last one dies, and the back-off only delays its
// constructor. So there is always a worker, and calls and graphs wait for a restarted actor just as
// they do for a new one.
#pragma once

#include <memory>
#include <mutex>

#include "core/base/crypto.h"
#include "daemon/supervisor/worker_process.h"

namespace daglane::daemon {

// Thread-safe.
class SupervisedActor {
 public:
  // As in WorkerProcess::Options.
  struct Options {
    const v1::ActorDef& def;
    v1::Placement placement;
    // May be null.
    std::shared_ptr<LogForwarder> echo;
    std::shared_ptr<const void> keeper;
    std::function<void(const WorkerProcess&, const Death&)> on_death;
    std::function<void(uint32_t, const Value&)> on_notice;
  };

  // Returns without waiting for the constructor.
  static absl::StatusOr<std::shared_ptr<SupervisedActor>> Start(Options options);

  ~SupervisedActor();

  const std::string& name() const { return placement_.name(); }
  uint32_t instance() const { return instance_; }
  const v1::Placement& placement() const { return placement_; }
  const std::shared_ptr<LogBuffer>& log() const { return log_; }
  // The latest.
  WorkerPtr worker() const;
  v1::ActorInfo Describe() const;

  // As WorkerProcess does, and for good.
  void BeginStop();
  void FinishStop(Deadline deadline);

 private:
  explicit SupervisedActor(Options& options);

  // Requires `mutex_`.
  absl::Status Launch(const v1::ActorDef& def, std::shared_ptr<const void> keeper,
                      Clock::duration delay);
  bool Restart(bool was_constructed, std::string_view cause);

  const v1::Placement placement_;
  const uint32_t instance_ = RandomNumber();
  const int max_restarts_;
  const std::shared_ptr<LogBuffer> log_;
  const std::function<void(const WorkerProcess&, const Death&)> on_death_;
  const std::function<void(uint32_t, const Value&)> on_notice_;

  mutable std::mutex mutex_;
  // These two are kept only while it may be restarted.
  v1::ActorDef def_;
  std::shared_ptr<const void> keeper_;
  WorkerPtr worker_;
  // A worker cannot be destroyed on its own thread, which is where it is replaced.
  WorkerPtr previous_;
  int restarts_ = 0;
  Clock::duration delay_{};
  Deadline launched_;
  bool stopping_ = false;
};

using ActorPtr = std::shared_ptr<SupervisedActor>;

}  // namespace daglane::daemon
