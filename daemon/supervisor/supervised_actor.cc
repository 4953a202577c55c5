#include "daemon/supervisor/supervised_actor.h"

#include <algorithm>

#include "core/base/status.h"

namespace daglane::daemon {
namespace {

// The delay doubles with each death, and starts again once a worker has lasted.
constexpr Clock::duration kFirstDelay = std::chrono::milliseconds(10);
constexpr Clock::duration kLongestDelay = std::chrono::seconds(10);
constexpr Clock::duration kLasting = std::chrono::seconds(10);

}  // namespace

SupervisedActor::SupervisedActor(Options& options)
    : placement_(std::move(options.placement)),
      max_restarts_(options.def.max_restarts()),
      log_(std::make_shared<LogBuffer>(placement_.name(), std::move(options.echo))),
      on_death_(std::move(options.on_death)),
      on_notice_(std::move(options.on_notice)) {
  if (max_restarts_ == 0) return;
  def_ = options.def;
  keeper_ = options.keeper;
}

absl::StatusOr<std::shared_ptr<SupervisedActor>> SupervisedActor::Start(Options options) {
  std::shared_ptr<SupervisedActor> actor(new SupervisedActor(options));
  const std::scoped_lock lock(actor->mutex_);
  RETURN_IF_ERROR(actor->Launch(options.def, std::move(options.keeper), {}));
  return actor;
}

SupervisedActor::~SupervisedActor() {
  if (worker() == nullptr) return;
  BeginStop();
  FinishStop(Clock::now());
}

WorkerPtr SupervisedActor::worker() const {
  const std::scoped_lock lock(mutex_);
  return worker_;
}

v1::ActorInfo SupervisedActor::Describe() const {
  const std::scoped_lock lock(mutex_);
  v1::ActorInfo info = worker_->Describe();
  info.set_instance(instance_);
  info.set_restarts(restarts_);
  info.set_max_restarts(max_restarts_);
  if (restarts_ != 0 && info.state() == v1::STATE_STARTING) info.set_state(v1::STATE_RESTARTING);
  return info;
}

absl::Status SupervisedActor::Launch(const v1::ActorDef& def, std::shared_ptr<const void> keeper,
                                     Clock::duration delay) {
  ASSIGN_OR_RETURN(WorkerPtr worker,
                   WorkerProcess::Start({def, placement_, log_, std::move(keeper), delay,
                                         std::bind_front(&SupervisedActor::Restart, this),
                                         on_death_, on_notice_}));
  previous_ = std::exchange(worker_, std::move(worker));
  launched_ = Clock::now() + delay;
  return absl::OkStatus();
}

bool SupervisedActor::Restart(bool was_constructed, std::string_view cause) {
  std::unique_lock lock(mutex_);
  const WorkerPtr older = previous_;
  lock.unlock();
  if (older != nullptr) older->FinishStop(Clock::now());
  lock.lock();
  // A constructor that has never worked is a mistake to report, and not a fault to outlast.
  if (stopping_ || restarts_ == max_restarts_ || (restarts_ == 0 && !was_constructed)) return false;
  const bool has_lasted = was_constructed && Clock::now() - launched_ > kLasting;
  delay_ = has_lasted ? kFirstDelay : std::clamp(2 * delay_, kFirstDelay, kLongestDelay);
  log_->Append(absl::StrCat("daglane: restarting in ", delay_ / std::chrono::milliseconds(1),
                            " ms, as ", cause, "\n"));
  if (const absl::Status launched = Launch(def_, keeper_, delay_); !launched.ok()) {
    log_->Append(absl::StrCat("daglane: cannot restart: ", launched.message(), "\n"));
    return false;
  }
  ++restarts_;
  return true;
}

void SupervisedActor::BeginStop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  keeper_.reset();
  worker_->BeginStop();
}

// Once it is stopping, its workers do not change.
void SupervisedActor::FinishStop(Deadline deadline) {
  if (previous_ != nullptr) previous_->FinishStop(deadline);
  worker_->FinishStop(deadline);
}

}  // namespace daglane::daemon
