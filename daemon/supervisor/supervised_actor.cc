#include "daemon/supervisor/supervised_actor.h"

#include "core/value/error_value.h"
#include "daemon/base/log.h"

namespace daglane::daemon {

SupervisedActor::SupervisedActor(const Context& context, Options options)
    : context_(context),
      placement_(std::move(options.placement)),
      code_(options.def->cpp() + options.def->python()),
      instance_(options.instance != 0 ? options.instance : RandomNumber()),
      log_(std::make_shared<LogBuffer>(placement_.name(), std::move(options.echo))),
      def_(std::move(options.def)),
      files_(std::move(options.files)),
      restart_policy_(def_->max_restarts(), Clock::now()) {}

v1::ActorInfo SupervisedActor::Describe() const {
  v1::ActorInfo info;
  info.set_name(name());
  info.set_node(placement_.node());
  info.set_pid(worker_->pid());
  info.set_code(code_);
  info.set_max_concurrency(placement_.max_concurrency());
  info.set_replicas(placement_.replicas());
  *info.mutable_methods() = placement_.methods();
  info.set_instance(instance_);
  info.set_restarts(restarts_);
  info.set_max_restarts(restart_policy_.max_restarts());
  info.set_failure(ToUtf8(ToStatus(worker_->death_error()).message()));
  if (info.failure().empty()) {
    info.set_waiting(ToUtf8(worker_->status().waiting.Get()));
    info.set_debugger_socket(ToUtf8(worker_->status().debugger_socket.Get()));
  }
  info.set_state(IsError(worker_->death_error()) || worker_->is_exiting() ? v1::STATE_FAILED
                 : worker_->constructed().ready()                         ? v1::STATE_RUNNING
                 : restarts_ == 0                                         ? v1::STATE_STARTING
                                                                          : v1::STATE_RESTARTING);
  return info;
}

Async<absl::Status> SupervisedActor::Launch() {
  if (stopping_) co_return absl::AbortedError("actor " + Quote(name()) + " has been stopped.");
  // Its own coroutine starts the process, so that a caller that is cancelled leaves none behind.
  scope_.Spawn(Supervise());
  co_await changed_.Until([this] { return launched_.has_value(); });
  co_return *launched_;
}

Async<> SupervisedActor::Crash() const {
  const WorkerPtr victim = worker_;
  victim->Kill();
  // No command is answered after the one that it was killed during.
  while (!IsError(victim->death_error())) {
    const Reply reply = victim->Send(internal::Command());
    co_await reply.Wait();
  }
}

void SupervisedActor::Stop() {
  stopping_ = true;
  if (worker_ != nullptr && !IsError(worker_->death_error())) worker_->Stop();
}

Async<> SupervisedActor::AwaitEnd() {
  co_await changed_.Until([this] { return !is_supervising_; });
}

Async<> SupervisedActor::Supervise() {
  is_supervising_ = true;
  launched_ = co_await CatchExceptions(StartWorker({}));
  changed_.NotifyAll();
  if (restart_policy_.max_restarts() == 0) def_.reset();

  for (bool is_alive = launched_->ok(); is_alive;) {
    const WorkerPtr worker = worker_;
    Death death = co_await worker->AwaitExit();
    Log(stopping_ ? LogLevel::kDebug : LogLevel::kWarning,
        stopping_ ? "actor stopped" : "actor died",
        {{"actor", name()}, {"pid", worker->pid()}, {"cause", death.cause}});
    is_alive = death.is_replaced = co_await Restart(death);
    if (death.is_replaced) {
      absl::StrAppend(&death.cause, death.cause.ends_with('.') ? "" : ".",
                      " It is being restarted.");
    } else {
      log_->Finish();
    }
    worker->FailCommands(death);
    context_.on_death(*worker, death);
  }

  def_.reset();
  co_await context_.threads.pool().Release(std::move(files_));
  is_supervising_ = false;
  changed_.NotifyAll();
}

Async<absl::Status> SupervisedActor::StartWorker(Clock::duration delay) {
  const auto stamp = std::make_shared<CodeStamp>();
  auto launch = [def = def_, placement = placement_, stamp] {
    *stamp = CodeStamp::Of(*def);
    return LaunchWorker(*def, placement);
  };
  const ThreadPool& spawner = launched_ ? context_.threads.respawner() : context_.threads.spawner();
  CO_ASSIGN_OR_RETURN(const std::unique_ptr<LaunchedWorker> launched,
                      co_await spawner.Run(std::move(launch)));
  if (launched_) scope_.Spawn(LogChangedCode(code_stamp_));
  code_stamp_ = *stamp;
  worker_ = std::make_shared<WorkerProcess>(
      *launched, WorkerProcess::Options{placement_, log_, delay, context_.on_notice,
                                        context_.on_join, [this] { context_.on_exit(*this); }});
  Log(LogLevel::kDebug, "worker started", {{"actor", name()}, {"pid", worker_->pid()}});
  if (stopping_) worker_->Stop();
  co_return absl::OkStatus();
}

Async<> SupervisedActor::LogChangedCode(CodeStamp earlier) const {
  auto find = [earlier, def = def_] { return earlier.FindChangedFile(*def); };
  const std::string file = co_await context_.threads.pool().Run(std::move(find));
  if (file.empty()) co_return;
  log_->Append("daglane: " + Quote(file) +
               " has changed since the actor last started, so it may now run other code.\n");
  Log(LogLevel::kWarning, "actor code changed", {{"actor", name()}, {"file", file}});
}

Async<bool> SupervisedActor::Restart(const Death& death) {
  const Reply& constructed = worker_->constructed();
  const bool was_constructed = constructed.ready() && !IsError(constructed.value());
  const std::optional<Clock::duration> delay =
      stopping_ || worker_->is_exiting() ? std::nullopt
                                         : restart_policy_.OnDeath(was_constructed, Clock::now());
  if (!delay) co_return false;
  const int64_t milliseconds = *delay / std::chrono::milliseconds(1);
  log_->Append(
      absl::StrCat("daglane: restarting in ", milliseconds, " ms, as ", death.cause, "\n"));
  const absl::Status started = co_await CatchExceptions(StartWorker(*delay));
  if (!started.ok()) {
    log_->Append(absl::StrCat("daglane: cannot restart: ", started.message(), "\n"));
    Log(LogLevel::kError, "actor cannot restart",
        {{"actor", name()}, {"cause", started.message()}});
    co_return false;
  }
  ++restarts_;
  Log(LogLevel::kInfo, "actor restarting",
      {{"actor", name()}, {"restarts", restarts_}, {"delay_ms", milliseconds}});
  co_return true;
}

}  // namespace daglane::daemon
