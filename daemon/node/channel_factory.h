// Creates the channels of one node's share of a plan, and works out what each process needs to join
// them.
#pragma once

#include <span>
#include <vector>

#include "daemon/data/handshake.h"
#include "daglane/internal/peer.pb.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/doorbell.h"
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

// The connections that a channel of the node plan needs, if any.
std::vector<ConnectionId> ConnectionsOf(const internal::NodePlan& node_plan, int channel);

// `workers` has the doorbell of each of the node plan's members, and `connections` has all that its
// channels need. `client` is the feeder's doorbell, if that is on this node.
absl::StatusOr<WiredPart> Wire(const internal::NodePlan& node_plan,
                               std::span<const std::shared_ptr<Doorbell>> workers,
                               const DataConnections& connections,
                               const std::shared_ptr<Doorbell>& client, const Account& account);

}  // namespace daglane::daemon
