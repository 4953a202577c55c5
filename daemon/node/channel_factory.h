// Creates the channels of one node's layout, and works out what each process needs to join them.
#pragma once

#include <span>
#include <vector>

#include "daemon/data/handshake.h"
#include "daemon/supervisor/actor_table.h"
#include "daglane/internal/peer.pb.h"
#include "transport/ipc/shm_budget.h"

namespace daglane::daemon {

struct WiredPart {
  struct Process {
    internal::Wiring wiring;
    Descriptors descriptors;
  };

  // The daemon holds a channel's memory only until the last of these has been sent or dropped.
  Process feeder;
  std::vector<Process> members;
};

// The connections that a channel of the layout needs, if any.
std::vector<LineId> LinesOf(const internal::Layout& layout, int channel);

// `workers` are in the order of the layout's members, and `lines` has all that its channels need.
// `client` is the feeder's doorbell, if that is on this node.
absl::StatusOr<WiredPart> Wire(const internal::Layout& layout, std::span<const WorkerPtr> workers,
                               const Lines& lines, const std::shared_ptr<Doorbell>& client,
                               const Account& account);

}  // namespace daglane::daemon
