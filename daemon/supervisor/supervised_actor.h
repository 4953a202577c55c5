// An actor through all the workers that run it, one after another.
//
// A new worker is started at the moment that the last one dies, and the back-off only delays its
// constructor. So there is always a worker, and calls and graphs wait for a restarted actor just as
// they do for a new one.
#pragma once

#include <memory>

#include "core/base/crypto.h"
#include "daemon/base/threads.h"
#include "daemon/supervisor/code_stamp.h"
#include "daemon/supervisor/restart_policy.h"
#include "daemon/supervisor/worker_process.h"

namespace daglane::daemon {

// It belongs to the control loop.
class SupervisedActor {
 public:
  // Called for each worker's end, however that comes about.
  using DeathHandler = std::function<void(const WorkerProcess&, const Death&)>;
  // Called when an actor asks to end for good.
  using ExitHandler = std::function<void(const SupervisedActor&)>;

  // What all the actors of a node share.
  struct Context {
    const Threads& threads;
    DeathHandler on_death;
    WorkerProcess::NoticeHandler on_notice;
    WorkerProcess::JoinHandler on_join;
    ExitHandler on_exit;
  };

  struct Options {
    std::shared_ptr<const v1::ActorDef> def;
    // The actor takes the name in this.
    v1::Placement placement;
    // Where the lines that it prints go. It may be null.
    std::shared_ptr<LogForwarder> echo;
    // Keeps the files that it runs from until its last worker has gone. It may be null.
    std::shared_ptr<const void> files;
    // If this is 0, it gets a new one.
    uint32_t instance = 0;
  };

  SupervisedActor(const Context& context, Options options);

  const std::string& name() const { return placement_.name(); }
  uint32_t instance() const { return instance_; }
  const v1::Placement& placement() const { return placement_; }
  const std::shared_ptr<LogBuffer>& log() const { return log_; }
  // The latest. It is null until Launch has succeeded, and the next method requires that too.
  const WorkerPtr& worker() const { return worker_; }
  v1::ActorInfo Describe() const;

  // Await it once. It starts the first worker, and does not wait for the constructor.
  Async<absl::Status> Launch();

  // Kills the worker as if it had crashed, and returns once the death has been dealt with.
  Async<> Crash() const;

  // Stops the worker, and starts no other.
  void Stop();
  bool is_stopping() const { return stopping_; }
  // Returns once it has no process and will have none.
  Async<> AwaitEnd();

 private:
  Async<> Supervise();
  Async<absl::Status> StartWorker(Clock::duration delay);
  // Says whether another worker has taken the place of the one that died.
  Async<bool> Restart(const Death& death);
  Async<> LogChangedCode(CodeStamp earlier) const;

  const Context& context_;
  const v1::Placement placement_;
  const std::string code_;
  const uint32_t instance_;
  const std::shared_ptr<LogBuffer> log_;
  // It may be large, so it is kept only while another worker may need it.
  std::shared_ptr<const v1::ActorDef> def_;
  std::shared_ptr<const void> files_;

  RestartPolicy restart_policy_;
  int restarts_ = 0;
  // When its latest worker was started.
  CodeStamp code_stamp_;
  WorkerPtr worker_;
  std::optional<absl::Status> launched_;
  bool is_supervising_ = false;
  bool stopping_ = false;
  AsyncCondition changed_;
  AsyncScope scope_;
};

using ActorPtr = std::shared_ptr<SupervisedActor>;

}  // namespace daglane::daemon
