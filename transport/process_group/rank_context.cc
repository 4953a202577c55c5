#include "transport/process_group/rank_context.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "core/base/status.h"

namespace daglane::group {
namespace {

constexpr std::chrono::milliseconds kShowWaitEvery(200);
constexpr std::chrono::seconds kLogWaitAfter(10);
constexpr size_t kMostNamed = 3;

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> Lane::Open(const internal::Install& install,
                                                 std::vector<UniqueFd> fds) {
  if (fds.size() < 2 || install.ranks_size() != 1)
    return absl::InternalError("a process group's channels arrived damaged");
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> doorbell, Doorbell::Open(fds[0], std::move(fds[1])));
  fds.erase(fds.begin(), fds.begin() + 2);
  ASSIGN_OR_RETURN(Endpoints endpoints, OpenEndpoints(install.wiring(), std::move(fds)));
  auto lane = std::make_unique<Lane>(install.ranks(0), std::move(doorbell), std::move(endpoints));
  RETURN_IF_ERROR(lane->waiter.WakeOn(lane->endpoints.sockets));
  ConnectRank(install.ranks(0), lane->endpoints, lane->peers);
  return lane;
}

std::string RankContext::Who(std::span<const int> ranks) const {
  std::string text;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (i == kMostNamed) return absl::StrCat(text, " and ", ranks.size() - i, " more");
    absl::StrAppend(&text,
                    i == 0                  ? ""
                    : i + 1 == ranks.size() ? " and "
                                            : ", ",
                    NameOfRank(ranks[i], actors_));
  }
  return ranks.empty() ? "the other ranks to read" : text;
}

absl::Status RankContext::Fail(const RaiseLog::Obstacle& obstacle) const {
  const absl::Status cause =
      absl::UnknownError(absl::StrCat(NameOfRank(obstacle.rank, actors_), " ", obstacle.reason));
  return obstacle.ends_group ? Fail(cause) : cause;
}

absl::Status RankContext::CheckPairing(const Stamp& own, int rank, const Stamp& other) const {
  const RaiseLog::Pairing pairing = raises_.Compare(own, other);
  if (pairing == RaiseLog::Pairing::kRight) return absl::OkStatus();
  const std::optional<RaiseLog::Obstacle> latest = raises_.Latest();
  if (pairing == RaiseLog::Pairing::kOutOfStep && latest) return Fail(*latest);
  return Fail(absl::AbortedError(
      Who(std::array{rank_, rank}) +
      " are in different executions of a graph, so one has not run its task. Pass the calls to "
      "together(), which makes all ranks skip a task or none"));
}

absl::Status RankContext::TimeOut(std::string_view wait, double seconds) const {
  return Fail(absl::DeadlineExceededError(absl::StrFormat(
      "%s timed out after %g s, while its %s", NameOfRank(rank_, actors_), seconds, wait)));
}

bool RankContext::Await(absl::FunctionRef<bool(Deadline)> wait,
                        absl::FunctionRef<std::string()> describe, Deadline deadline) const {
  const Deadline start = Clock::now();
  if (wait(std::min(deadline, start + kShowWaitEvery))) return true;
  bool is_over = false;
  bool has_logged = false;
  for (Deadline now = Clock::now(); !is_over && now < deadline; now = Clock::now()) {
    const std::string description = describe();
    hooks_.show_wait(description);
    if (now - start >= kLogWaitAfter && !std::exchange(has_logged, true))
      absl::FPrintF(stderr, "daglane: after %d s, %s.\n", kLogWaitAfter.count(), description);
    is_over = wait(std::min(deadline, now + kShowWaitEvery));
  }
  hooks_.show_wait("");
  return is_over;
}

}  // namespace daglane::group
