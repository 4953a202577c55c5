#include "transport/collective/group.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/skipped_value.h"
#include "transport/collective/algorithms.h"
#include "transport/collective/op_header.h"

namespace daglane::group {
namespace {

using Kind = Value::Kind;

}  // namespace

Group::Group(int rank, std::vector<std::string> actors, std::vector<int> nodes, Waiter& waiter)
    : peer_channels_(rank, std::move(nodes), waiter),
      actors_(std::move(actors)),
      inside_(actors_.size()),
      headers_(actors_.size()) {}

void Group::Arrive(const Value& failure) {
  if (stage_ != Stage::kAway) return;
  stage_ = Stage::kArrived;
  own_failure_ = failure;
  heard_ = 0;
}

bool Group::AllArrived() {
  if (!peer_channels_.status().ok()) return true;
  if (stage_ == Stage::kArrived) {
    if (!peer_channels_.CanPostToAll()) return false;
    stage_ = Stage::kAnnounced;
    if (!peer_channels_.PostToAll(IsPassedOn(own_failure_) ? own_failure_ : true).ok()) return true;
  }
  while (heard_ < peer_channels_.size()) {
    const bool is_own = heard_ == peer_channels_.rank();
    if (!is_own && !peer_channels_.CanTake(heard_)) return false;
    const Value word = is_own ? own_failure_ : ValueOrError(peer_channels_.Take(heard_));
    if (inside_[heard_] && peer_channels_.status().ok()) {
      inside_[heard_] = word.kind() != Kind::kList;
      continue;
    }
    first_failure_ = Prevailing(first_failure_, word);
    ++heard_;
  }
  return true;
}

Value Group::Enter() {
  stage_ = Stage::kAway;
  own_failure_ = {};
  if (!peer_channels_.status().ok()) first_failure_ = ToErrorValue(peer_channels_.status());
  if (IsPassedOn(first_failure_)) return std::exchange(first_failure_, {});
  inside_.assign(inside_.size(), true);
  inside_[peer_channels_.rank()] = false;
  deserted_ = absl::OkStatus();
  return {};
}

absl::StatusOr<bool> Group::Agree(const absl::StatusOr<Collective>& mine, const Tensor& in,
                                  bool offers_gpu) {
  RETURN_IF_ERROR(deserted_);
  if (!mine.ok() && check_) check_(ToErrorValue(mine.status()));
  Value& own = headers_[peer_channels_.rank()];
  own = mine.ok() ? OpHeader::Make(*mine, in, {.offers_gpu = offers_gpu})
                  : Value(ToUtf8(mine.status().message().substr(0, kLongestReason)));
  RETURN_IF_ERROR(peer_channels_.PostToAll(own));
  RETURN_IF_ERROR(ReceiveHeaders());
  RETURN_IF_ERROR(CompareHeaders(headers_, actors_));
  return std::ranges::all_of(headers_,
                             [](const Value& each) { return OpHeader(each).offers_gpu(); });
}

absl::Status Group::ReceiveHeaders() {
  absl::Status refusal;
  for (int rank = 0; rank < peer_channels_.size(); ++rank) {
    Value& word = headers_[rank];
    if (rank != peer_channels_.rank()) {
      word = {};
      ASSIGN_OR_RETURN(word, peer_channels_.Take(rank));
    }
    if (word.kind() == Kind::kList) {
      inside_[rank] = false;
      const bool failed = word.size() == 1 && word[0].kind() == Kind::kString;
      // A failure is the likelier cause, since a rank may return early on account of another's.
      if (deserted_.ok() || (failed && absl::IsAborted(deserted_))) {
        deserted_ =
            failed
                ? absl::UnknownError(absl::StrCat(Who(rank), " has failed: ", word[0].AsString()))
                : absl::AbortedError(Who(rank) + " has returned without making this call");
      }
    } else if (word.kind() == Kind::kString) {
      refusal.Update(BadArgument("on ", Who(rank), ", ", word.AsString()));
    } else if (!OpHeader(word).IsWellFormed()) {
      return peer_channels_.Break(IsError(word) ? ToStatus(word)
                                                : absl::InternalError("a header arrived damaged"));
    }
  }
  return deserted_.ok() ? refusal : deserted_;
}

absl::Status Group::RunOut(const Collective& collective, const Tensor& in, const Tensor& out) {
  return RunAgreed(peer_channels_, headers_, collective, in, out);
}

absl::Status Group::Confirm() {
  RETURN_IF_ERROR(peer_channels_.PostToAll(true));
  for (int rank = 0; rank < peer_channels_.size(); ++rank) {
    if (rank == peer_channels_.rank()) continue;
    ASSIGN_OR_RETURN(const Value word, peer_channels_.Take(rank));
    if (word.kind() != Kind::kBool)
      return peer_channels_.Break(absl::InternalError("the ranks are out of step"));
  }
  return absl::OkStatus();
}

void Group::Leave(const Value& outcome) {
  std::ranges::fill(headers_, Value());
  Value word = Value::List({});
  if (IsError(outcome)) {
    if (check_) check_(outcome);
    const ErrorInfo failure = UnpackError(outcome);
    word = Value::List(
        {ToUtf8(absl::StrCat(failure.type, failure.type.empty() ? "" : ": ", failure.message)
                    .substr(0, kLongestReason))});
  }
  // If this fails, the graph is ending.
  peer_channels_.PostToAll(std::move(word)).IgnoreError();
}

std::string Group::Who(int rank) const { return NameOfRank(rank, actors_); }

}  // namespace daglane::group
