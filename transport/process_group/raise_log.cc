#include "transport/process_group/raise_log.h"

#include <algorithm>

#include "core/base/text.h"

namespace daglane::group {

Turn RaiseLog::Begin(ExecutionId execution) {
  if (DeploymentOf(execution) != 0) deployments_.insert(DeploymentOf(execution));
  return {{execution, heard_[rank_], digest_}, ordinal_};
}

Turn RaiseLog::BeginCollective(ExecutionId execution) {
  const std::scoped_lock lock(mutex_);
  ++pending_;
  if (!calls_.empty()) calls_.clear();
  return Begin(execution);
}

void RaiseLog::EndAgreement(bool is_complete) {
  const std::scoped_lock lock(mutex_);
  --pending_;
  if (is_complete) ++agreed_;
}

Turn RaiseLog::BeginSend(ExecutionId execution, int peer) {
  const std::scoped_lock lock(mutex_);
  ++sends_[peer];
  return Begin(execution);
}

Turn RaiseLog::Peek(ExecutionId execution) {
  const std::scoped_lock lock(mutex_);
  return Begin(execution);
}

void RaiseLog::CountCall(std::string_view method) {
  const std::scoped_lock lock(mutex_);
  ++calls_[std::string(method)];
}

RaiseLog::Raise RaiseLog::Announce(std::string_view reason) const {
  Raise raise;
  raise.set_rank(rank_);
  raise.set_collectives(agreed_ + pending_);
  raise.mutable_sends()->Assign(sends_.begin(), sends_.end());
  raise.set_reason(ToUtf8(reason.substr(0, kLongestReason)));
  return raise;
}

RaiseLog::Raise RaiseLog::RecordRaise(ExecutionId execution, std::string_view method,
                                      std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  Raise raise = Announce(reason);
  raise.set_execution(execution);
  if (execution == 0) {
    raise.set_ordinal(++ordinal_);
    for (const size_t part :
         {std::hash<std::string_view>()(method), size_t{calls_[std::string(method)]}})
      digest_ = (digest_ * 1'000'003) + static_cast<uint32_t>(part);
    raise.set_digest(digest_);
  }
  Keep(raise);
  return raise;
}

RaiseLog::Raise RaiseLog::RecordLeaving() {
  const std::scoped_lock lock(mutex_);
  Raise raise = Announce("has destroyed the process group");
  raise.set_has_left(true);
  return raise;
}

void RaiseLog::Add(const Raise& raise) {
  const std::scoped_lock lock(mutex_);
  Keep(raise);
}

void RaiseLog::Keep(const Raise& raise) {
  if (raises_.size() == kMostKept) raises_.pop_front();
  raises_.push_back(raise);
  if (raise.execution() != 0) has_any_execution_failed_ = true;
  // Whoever sees the second change must see the first.
  ++version_;
  ++heard_[raise.rank()];
}

bool RaiseLog::HasFailed(ExecutionId execution) const {
  const std::scoped_lock lock(mutex_);
  return execution != 0 && std::ranges::count(raises_, execution, &Raise::execution) != 0;
}

std::optional<RaiseLog::Obstacle> RaiseLog::Latest() const {
  const std::scoped_lock lock(mutex_);
  if (raises_.empty()) return std::nullopt;
  return Obstacle{raises_.back().rank(), raises_.back().reason(), true};
}

RaiseLog::Pairing RaiseLog::Compare(const Stamp& own, const Stamp& other) const {
  if (own.digest != other.digest) return Pairing::kOutOfStep;
  if (own.execution == other.execution && own.execution != kUnknownExecution)
    return Pairing::kRight;
  if (DeploymentOf(own.execution) != 0 &&
      DeploymentOf(own.execution) == DeploymentOf(other.execution))
    return Pairing::kOtherExecution;
  // Execution numbers say nothing of the order across graphs, calls and threads.
  return has_any_execution_failed_ ? Pairing::kOutOfStep : Pairing::kRight;
}

bool RaiseLog::Concerns(const Raise& raise, const Turn& turn) const {
  if (raise.has_left()) return true;
  if (raise.execution() == 0) {
    return raise.rank() != rank_ &&
           (raise.ordinal() == turn.ordinal ? raise.digest() != turn.stamp.digest
                                            : raise.ordinal() > turn.ordinal);
  }
  if (turn.stamp.execution == kUnknownExecution) return true;
  // A rank that takes no part in that graph cannot tell which of its operations have lost their
  // match.
  return raise.execution() == turn.stamp.execution ||
         (raise.rank() != rank_ && !deployments_.contains(DeploymentOf(raise.execution())));
}

std::optional<RaiseLog::Obstacle> RaiseLog::ObstacleToCollective(const Turn& turn) const {
  const std::scoped_lock lock(mutex_);
  for (const Raise& raise : raises_) {
    if (raise.collectives() > agreed_ || !Concerns(raise, turn)) continue;
    const bool is_same_execution =
        raise.execution() != 0 && raise.execution() == turn.stamp.execution;
    return Obstacle{raise.rank(), raise.reason(), !is_same_execution, raise.has_left()};
  }
  return std::nullopt;
}

std::optional<RaiseLog::Obstacle> RaiseLog::ObstacleToTransfer(const Turn& turn, int peer,
                                                               uint64_t arrived) const {
  const std::scoped_lock lock(mutex_);
  for (const Raise& raise : raises_) {
    if (raise.rank() == peer && raise.sends(rank_) <= arrived && Concerns(raise, turn))
      return Obstacle{peer, raise.reason(), true, raise.has_left()};
  }
  return std::nullopt;
}

}  // namespace daglane::group
