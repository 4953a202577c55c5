// The process groups that have a rank on this node, and those whose rendezvous is here.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "daemon/process_group/group_part.h"

namespace daglane::daemon {

// It belongs to the control loop.
class ProcessGroupTable {
 public:
  ProcessGroupTable(NodeResources& resources, PeerConnections& peers)
      : resources_(resources), peers_(peers) {}

  // For a worker of this node.
  void Join(JoinRequest request);

  // For the daemon of another node, whose first rank that is.
  Rendezvous::Link LinkTo(const internal::GroupMessage::Join& join, Rendezvous::Listener listener) {
    return {RendezvousOf(join.id()), join.node(), std::move(listener)};
  }

 private:
  std::shared_ptr<Rendezvous> RendezvousOf(const std::string& id);
  Async<> RunPart(std::string id, std::shared_ptr<Rendezvous> rendezvous);
  static Async<> KeepForLateRanks(std::shared_ptr<Rendezvous> rendezvous);

  NodeResources& resources_;
  PeerConnections& peers_;
  // Both are by the group's id.
  std::map<std::string, std::weak_ptr<Rendezvous>> rendezvous_;
  std::map<std::string, GroupPart> parts_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
