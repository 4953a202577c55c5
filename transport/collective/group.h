// One rank of a group whose members run tasks together, and in them, collectives.
//
// For each such meeting, a rank says to all the others:
//
//   true, an error or a   It is ready, or an argument failed or was skipped. Nobody blocks on this,
//   skip                  and unless all are ready the meeting ends here.
//   for each collective   An OpHeader, or as a string why it has none. If all agree, the data
//                         follows, or if NCCL carries that, true once it has arrived.
//   a list                It has left its task, with the message of its failure if it had one.
//
// Every rank hears the same and so decides the same. Only a failure of the channels themselves puts
// them out of step, and that ends the graph.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/collective/peer_channels.h"
#include "transport/communicator.h"

namespace daglane::group {

class Group final : public Membership {
 public:
  // `actors` and `nodes` are by rank.
  Group(int rank, std::vector<std::string> actors, std::vector<int> nodes, Waiter& waiter);

  // `check` hears of each failure of this rank's own before the other ranks do.
  void CheckFailuresWith(std::function<void(const Value& error)> check) {
    check_ = std::move(check);
  }

  PeerChannels& peer_channels() { return peer_channels_; }

  absl::Status Join(std::string_view /*invitation*/) override { return absl::OkStatus(); }
  absl::Status Check() override { return peer_channels_.status(); }
  void Abort() override {
    peer_channels_.Break(absl::CancelledError("its graph has ended")).IgnoreError();
  }

  // These three do not wait. The first starts on a meeting, unless it has, with an error, a skip or
  // null.
  void Arrive(const Value& failure);
  // Whether every rank has arrived.
  bool AllArrived();
  // Requires that. Returns the lowest rank's error, or else a skip, or if there is neither, null,
  // and Leave must follow.
  Value Enter();

  // The first half of a collective, which fails on every rank or on none. `mine` is a failure if
  // this rank cannot run it. Says whether every rank `offers_gpu`; if not, RunOut must follow.
  absl::StatusOr<bool> Agree(const absl::StatusOr<Collective>& mine, const Tensor& in,
                             bool offers_gpu);
  // The second half, in host memory. See algorithms.h.
  absl::Status RunOut(const Collective& collective, const Tensor& in, const Tensor& out);

  // Or if the GPUs have run the second half, says that this rank's has finished, and waits to hear
  // that of the others.
  absl::Status Confirm();

  // With what the task returned.
  void Leave(const Value& outcome);

 private:
  absl::Status ReceiveHeaders();
  std::string Who(int rank) const;

  PeerChannels peer_channels_;
  const std::vector<std::string> actors_;
  std::function<void(const Value&)> check_;

  enum class Stage { kAway, kArrived, kAnnounced };
  Stage stage_ = Stage::kAway;
  Value own_failure_;
  // The ranks below this have been heard to arrive.
  int heard_ = 0;
  Value first_failure_;
  // By rank: its leaving the latest meeting has yet to be heard.
  std::vector<bool> inside_;
  // Once a rank has left, every later collective of this meeting fails with this.
  absl::Status deserted_;
  // By rank, from Agree to RunOut.
  std::vector<Value> headers_;
};

}  // namespace daglane::group
