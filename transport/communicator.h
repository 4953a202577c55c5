// One rank of a group whose sends and receives wait for each other.
//
// Every rank must make its transfers in one order that all agree on, across communicators too.
#pragma once

#include <memory>
#include <string>

#include "core/ops/collective_spec.h"
#include "transport/split_channel.h"

namespace daglane {

// The life of a rank, whatever it is for.
class Membership {
 public:
  virtual ~Membership() = default;

  // For rank 0: what every rank must pass to Join.
  virtual absl::StatusOr<std::string> Invite() { return ""; }

  // Waits for the other ranks, and connects every route.
  virtual absl::Status Join(std::string_view invitation) = 0;

  // Any thread may call these two.

  // Once a transfer has failed, the ranks are out of step for good, and this says why.
  virtual absl::Status Check() = 0;

  // Frees whatever is waiting for a peer, on the host or the GPU. It must be called before the
  // communicator is destroyed. It may wait for the Abort of this process's other communicators.
  virtual void Abort() = 0;
};

// One that carries edges and collectives. It must outlive its senders and receivers.
class Communicator : public Membership {
 public:
  // These come before Join.
  virtual absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Route route) = 0;
  virtual absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Route route) = 0;

  // Runs a collective, less its scale, after the work on the GPU's stream, and waits for this
  // rank's part to end. The ranks have agreed on it, and neither tensor is empty. They overlap only
  // if they are the same. For NCCL, both are on the GPU, and it lacks nothing for the collective.
  //
  // A rank that is aborted may pass junk to the others. So `out` is right only if this has
  // succeeded on every rank.
  virtual absl::Status RunOut(const Collective& collective, const Tensor& in,
                              const Tensor& out) = 0;
};

}  // namespace daglane
