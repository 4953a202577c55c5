// Connects callers to actors, on this node and across nodes. The daemon is itself a caller, on
// behalf of those who call through gRPC.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "daemon/cluster/peer_query.h"
#include "daemon/coordinator/call_connection.h"
#include "daemon/node/node_resources.h"
#include "transport/stream/poller.h"

namespace daglane::daemon {

// It belongs to the control loop.
class CallBroker {
 public:
  CallBroker(NodeResources& resources, PeerConnections& peers, std::shared_ptr<RequestGate> gate)
      : resources_(resources), peers_(peers), gate_(std::move(gate)) {}

  // Each serves one connection until it is cancelled, and gives `notify` any failure. The first is
  // for a client on this node, and the second for the daemon of a client on another.
  Async<> ServeClient(internal::ConnectCalls request, Descriptors doorbell,
                      CallConnection::Notify notify);
  Async<> ServePeer(internal::CallsRequest request, CallConnection::Notify notify);

  // These give a queue for the calls that reach a living actor of this node through gRPC. The first
  // is shared, and lasts as long as the actor. The second is for one client whose calls have
  // tickets, since those may wait for their turn. It closes once it is dropped and has no calls.
  using QueuePtr = std::shared_ptr<ExecutionQueue>;
  absl::StatusOr<QueuePtr> SharedQueueOf(const ActorPtr& actor);
  absl::StatusOr<QueuePtr> OpenQueue(const ActorPtr& actor);
  // Of an actor's living replicas on this node, the one whose shared queue has the fewest calls.
  ActorPtr LeastBusyReplica(const ActorPtr& first) const;
  // Returns once the queues of the actors that have ended are closed.
  Async<> AwaitClosedQueues();

  // Asks every client to close its connection once its calls have been answered.
  void Drain();

 private:
  using Open = std::function<Async<absl::Status>(CallConnection&)>;

  Async<> Serve(CallConnection::Notify notify, Open open);
  Async<absl::Status> OpenForClient(const internal::ConnectCalls& request, Descriptors doorbell,
                                    CallConnection& connection);
  Async<absl::Status> OpenToPeer(const internal::ConnectCalls& request, CallConnection& connection);
  Async<absl::Status> OpenForPeer(const internal::CallsRequest& request,
                                  const CallConnection::Notify& notify, CallConnection& connection);

  Async<> KeepQueue(ActorPtr actor, QueuePtr queue, Future<bool> finished);

  NodeResources& resources_;
  PeerConnections& peers_;
  const std::shared_ptr<RequestGate> gate_;
  std::set<CallConnection*> connections_;

  std::map<ActorPtr, QueuePtr> shared_queues_;
  // An actor is here once for each of its queues that is open.
  std::multiset<ActorPtr> queued_actors_;
  AsyncCondition queue_closed_;
  // The control loop is the background thread of the queues' connections. It is null until needed.
  std::shared_ptr<stream::Poller> poller_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
