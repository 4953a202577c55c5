// The methods that have raised on the ranks of a process group, and what follows from that.
//
// Operations pair up by their order alone. A method that raises may leave some of its operations
// unmade, and the rank's next ones must never be paired in their place. So each raise is announced
// to every rank, with the number of operations that came before it.
//
// - A raise in an ordinary call ends the group at the next operation, unless every rank has raised
//   from the same call by then: that of the same method, counted from the last collective. No rank
//   is ahead of another in that case.
// - A raise in a graph's task fails the later collectives of that execution, and nothing else. The
//   execution's number tells those from the next execution's.
//
// An announcement goes through the daemons, and may be overtaken by the rank's next operation. So
// each operation has a Stamp, which says how many announcements to wait for.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daglane/internal/control.pb.h"
#include "transport/collective/op_header.h"

namespace daglane::group {

// Names one execution of one graph. It is 0 in an ordinary call.
using ExecutionId = uint64_t;
// For an operation on a thread that is in no call or task, and so could be working for any.
inline constexpr ExecutionId kUnknownExecution = 1;
constexpr ExecutionId ExecutionIdOf(uint32_t deployment, int64_t number) {
  return deployment == 0 ? 0 : (uint64_t{deployment} << 32) | static_cast<uint32_t>(number);
}
constexpr uint32_t DeploymentOf(ExecutionId execution) { return execution >> 32; }

// One operation of this rank, as of the moment when it was asked for. It may run later.
struct Turn {
  Stamp stamp;
  // How many of this rank's ordinary calls had raised.
  uint64_t ordinal = 0;
};

// Thread-safe.
class RaiseLog {
 public:
  using Raise = internal::GroupMessage::Raise;

  // A raise that keeps an operation from finishing.
  struct Obstacle {
    int rank;
    std::string reason;
    // Otherwise only the operation's own execution fails.
    bool ends_group;
    // The rank has destroyed the group, and has not raised.
    bool has_left = false;
  };

  RaiseLog(int rank, int size) : rank_(rank), heard_(size), sends_(size) {}

  // Call these as operations are asked for. Each BeginCollective is followed by one EndAgreement,
  // which says whether every rank's header has come. Peek is for what other ranks do not count.
  Turn BeginCollective(ExecutionId execution);
  void EndAgreement(bool is_complete);
  Turn BeginSend(ExecutionId execution, int peer);
  Turn Peek(ExecutionId execution);

  // Call it as each ordinary call begins.
  void CountCall(std::string_view method);

  // These record what this rank has done, and return what the others must Add.
  Raise RecordRaise(ExecutionId execution, std::string_view method, std::string_view reason);
  Raise RecordLeaving();
  void Add(const Raise& raise);

  // It changes with each raise on any rank. While it is 0, none of the questions below need be
  // asked.
  uint64_t version() const { return version_; }

  bool HasHeardOf(int rank, const Stamp& stamp) const { return heard_[rank] >= stamp.num_raises; }
  bool HasFailed(ExecutionId execution) const;
  std::optional<Obstacle> Latest() const;

  enum class Pairing { kRight, kOutOfStep, kOtherExecution };
  // Whether two ranks' operations were meant for each other. Requires HasHeardOf for the other's.
  Pairing Compare(const Stamp& own, const Stamp& other) const;

  // For the collective that is next to be agreed on.
  std::optional<Obstacle> ObstacleToCollective(const Turn& turn) const;
  // For a send to `peer` or a receive from it, once that many of its messages have arrived.
  std::optional<Obstacle> ObstacleToTransfer(const Turn& turn, int peer, uint64_t arrived) const;

 private:
  // Forgetting a raise cannot lead to a wrong pairing, since the stamps would still differ.
  static constexpr size_t kMostKept = 4096;

  // These require the lock.
  Turn Begin(ExecutionId execution);
  Raise Announce(std::string_view reason) const;
  void Keep(const Raise& raise);
  bool Concerns(const Raise& raise, const Turn& turn) const;

  const int rank_;
  std::atomic<uint64_t> version_ = 0;
  std::atomic<bool> has_any_execution_failed_ = false;
  // By rank, this one included: how many raises have been recorded.
  std::vector<std::atomic<uint32_t>> heard_;

  mutable std::mutex mutex_;
  std::deque<Raise> raises_;
  // Of this rank's ordinary calls that have raised: their number, and a hash of which they were.
  uint64_t ordinal_ = 0;
  uint32_t digest_ = 0;
  // By method, the ordinary calls that have begun since this rank last asked for a collective.
  std::map<std::string, uint32_t> calls_;
  // The collectives that all ranks have agreed on, and those of this rank that have yet to be.
  uint64_t agreed_ = 0;
  uint64_t pending_ = 0;
  // By rank.
  std::vector<uint64_t> sends_;
  // The graphs in whose tasks this rank has used the group.
  std::set<uint32_t> deployments_;
};

}  // namespace daglane::group
