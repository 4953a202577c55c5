#include "transport/process_group/process_group.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/thread.h"

namespace daglane::group {

absl::StatusOr<std::shared_ptr<ProcessGroup>> ProcessGroup::Start(ControlSocket daemon,
                                                                  ShowWait show_wait) {
  std::shared_ptr<ProcessGroup> group(new ProcessGroup(std::move(daemon), std::move(show_wait)));
  RETURN_IF_ERROR(StartDetachedThread("daglane-group",
                                      [group] { group->Fail(group->Listen()).IgnoreError(); }));
  return group;
}

absl::Status ProcessGroup::Listen() {
  while (true) {
    absl::StatusOr<Frame> frame = daemon_.Receive();
    if (absl::IsUnavailable(frame.status()))
      return absl::UnavailableError("the daemon has ended it");
    RETURN_IF_ERROR(frame.status());
    internal::GroupMessage message;
    if (!message.ParseFromString(frame->message))
      return absl::InternalError("a message arrived damaged");
    if (message.has_end()) return absl::AbortedError(message.end());
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    if (message.has_install()) RETURN_IF_ERROR(Open(message.install(), std::move(frame->fds)));
    if (!message.has_raise() || context_ == nullptr) continue;
    context_->raises().Add(message.raise());
    for (const std::unique_ptr<Lane>& lane : lanes_) lane->waiter.doorbell()->Ring();
  }
}

absl::Status ProcessGroup::Open(const internal::Install& install, std::vector<UniqueFd> fds) {
  ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, Lane::Open(install, std::move(fds)));
  lanes_.push_back(std::move(lane));
  if (lanes_.size() == 1) return absl::OkStatus();
  const internal::Rank& rank = install.ranks(0);
  context_ = std::make_unique<RankContext>(
      rank.rank(), ActorsOf(rank),
      RankContext::Hooks{std::bind_front(&ProcessGroup::Fail, this), show_wait_});
  collectives_ = std::make_unique<Collectives>(*context_, *lanes_[0]);
  point_to_point_ = std::make_unique<PointToPoint>(*context_, *lanes_[1]);
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<bool> ProcessGroup::AwaitOpen(Deadline until) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, until, [&] { return context_ != nullptr || !failure_.ok(); });
  if (context_ != nullptr) return true;
  RETURN_IF_ERROR(failure_);
  return false;
}

void ProcessGroup::NoteCall(std::string_view method) {
  const std::scoped_lock lock(mutex_);
  if (context_ != nullptr) context_->raises().CountCall(method);
}

void ProcessGroup::NoteRaise(ExecutionId execution, std::string_view method,
                             std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (context_ == nullptr || has_left_ || !failure_.ok()) return;
  internal::GroupMessage message;
  *message.mutable_raise() = context_->raises().RecordRaise(execution, method, reason);
  Send(message);
}

void ProcessGroup::Leave() {
  const std::scoped_lock lock(mutex_);
  if (context_ == nullptr || std::exchange(has_left_, true) || !failure_.ok()) return;
  internal::GroupMessage message;
  *message.mutable_raise() = context_->raises().RecordLeaving();
  Send(message);
}

absl::Status ProcessGroup::Fail(const absl::Status& cause) {
  const std::scoped_lock lock(mutex_);
  if (!failure_.ok()) return failure_;
  failure_ = cause;
  for (const std::unique_ptr<Lane>& lane : lanes_) lane->peers.Break(cause).IgnoreError();
  changed_.notify_all();
  internal::GroupMessage message;
  message.set_end(ToUtf8(cause.message()));
  Send(message);
  return failure_;
}

absl::Status ProcessGroup::Check(ExecutionId execution) {
  RETURN_IF_ERROR(lanes_[0]->peers.status());
  RaiseLog& raises = context_->raises();
  const auto obstacle = raises.ObstacleToCollective(raises.Peek(execution));
  return obstacle && !obstacle->has_left ? context_->Fail(*obstacle) : absl::OkStatus();
}

void ProcessGroup::Send(const internal::GroupMessage& message) const {
  daemon_.Send(message.SerializeAsString()).IgnoreError();
}

}  // namespace daglane::group
