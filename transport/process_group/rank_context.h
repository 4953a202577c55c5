// What the collectives and the transfers of one rank of a process group share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/process_group/raise_log.h"
#include "transport/setup/connect_rank.h"

namespace daglane::group {

// One set of channels to the other ranks, with its own doorbell.
struct Lane {
  // `fds` are as GroupMessage's `install` describes them.
  static absl::StatusOr<std::unique_ptr<Lane>> Open(const internal::Install& install,
                                                    std::vector<UniqueFd> fds);

  Lane(const internal::Rank& rank, std::shared_ptr<Doorbell> doorbell, Endpoints opened)
      : endpoints(std::move(opened)),
        waiter(std::move(doorbell)),
        peers(rank.rank(), NodesOf(rank), waiter) {}

  Endpoints endpoints;
  Waiter waiter;
  PeerChannels peers;
};

// Thread-safe.
class RankContext {
 public:
  struct Hooks {
    // Ends the group on every rank, and returns the first such cause.
    std::function<absl::Status(const absl::Status& cause)> fail;
    // Gets what a wait that has lasted a while is for, and an empty text when that ends.
    std::function<void(std::string_view)> show_wait;
  };

  RankContext(int rank, std::vector<std::string> actors, Hooks hooks)
      : rank_(rank), actors_(std::move(actors)), hooks_(std::move(hooks)), raises_(rank, size()) {}

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(actors_.size()); }
  const std::vector<std::string>& actors() const { return actors_; }
  RaiseLog& raises() { return raises_; }

  // "rank 1 (actor 'b') and rank 2 (actor 'c')". Past three, the rest are counted.
  std::string Who(std::span<const int> ranks) const;

  absl::Status Fail(const absl::Status& cause) const { return hooks_.fail(cause); }
  // Ends the group too, if the obstacle calls for that.
  absl::Status Fail(const RaiseLog::Obstacle& obstacle) const;
  // Ends the group unless that rank's operation was meant for this rank's.
  absl::Status CheckPairing(const Stamp& own, int rank, const Stamp& other) const;
  absl::Status TimeOut(std::string_view wait, double seconds) const;

  // Calls `wait` with one short deadline after another, until it returns true or `deadline` has
  // come. Meanwhile it shows what `describe` says, as in "all_reduce waits for rank 1 (actor 'b')".
  bool Await(absl::FunctionRef<bool(Deadline)> wait, absl::FunctionRef<std::string()> describe,
             Deadline deadline) const;

 private:
  const int rank_;
  const std::vector<std::string> actors_;
  const Hooks hooks_;
  RaiseLog raises_;
};

}  // namespace daglane::group
