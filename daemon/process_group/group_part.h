// This node's share of one process group. It makes its ranks' channels, and stands between those
// ranks and the rendezvous.
#pragma once

#include <deque>
#include <list>

#include "daemon/cluster/peer_connections.h"
#include "daemon/node/part_connections.h"
#include "daemon/process_group/rendezvous.h"
#include "transport/ipc/async_control_socket.h"

namespace daglane::daemon {

// It belongs to the control loop.
class GroupPart {
 public:
  GroupPart(NodeResources& resources, PeerConnections& peers)
      : resources_(resources), peers_(peers), reservation_(resources.budget()) {}

  void AddRank(JoinRequest request);

  // Await it once, after the first AddRank. It returns when the group has ended and the ranks have
  // been told. `rendezvous` is null if that is on another node.
  Async<> Run(std::shared_ptr<Rendezvous> rendezvous);

 private:
  struct Rank {
    explicit Rank(JoinRequest request)
        : join(std::move(request.join)),
          socket(std::move(request.socket)),
          death(std::move(request.death)) {}

    internal::GroupMessage::Join join;
    AsyncControlSocket socket;
    Future<std::string> death;
  };

  // Messages in order, for one coroutine to take.
  class Queue {
   public:
    void Push(const internal::GroupMessage& message);
    Async<internal::GroupMessage> Pop();

   private:
    std::deque<internal::GroupMessage> messages_;
    AsyncCondition pushed_;
  };

  // Each of these two carries `outgoing_` to the rendezvous, and its answers to `incoming_`.
  Async<> LinkLocally(std::shared_ptr<Rendezvous> rendezvous);
  Async<> LinkRemotely();
  Async<absl::Status> ExchangeWithPeer(const std::string& node);
  Async<> ForwardTo(std::function<void(const internal::GroupMessage&)> send);

  Async<> ListenTo(Rank& rank);
  Async<> WatchForDeath(const Rank& rank);
  Async<> Open(internal::GroupMessage::Plan plan);
  Async<absl::Status> Connect(const internal::GroupMessage::Plan& plan);
  Async<> ReportLoss(internal::GroupMessage::Plan plan, internal::Report report);
  void Relay(const internal::GroupMessage& raise);
  void End(std::string_view cause);

  NodeResources& resources_;
  PeerConnections& peers_;
  ShmReservation reservation_;
  std::list<Rank> ranks_;
  Queue outgoing_;
  Queue incoming_;
  // The rendezvous has said that every node's data port is ready.
  Future<bool> may_connect_;
  std::optional<PartConnections> connections_;
  // Ranks of other nodes may raise before these have their channels. It is null afterwards.
  std::optional<std::vector<internal::GroupMessage>> held_raises_{std::in_place};
  AsyncScope scope_;
};

}  // namespace daglane::daemon
