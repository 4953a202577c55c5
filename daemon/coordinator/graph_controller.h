// One graph in the daemon that accepted it. It turns the reports of the graph's parts into events
// for a GraphStateMachine, and carries out the machine's actions.
//
// The first deployment starts the graph's actors, and owns them until the teardown. When an actor
// is restarted, the current deployment ends and a new one takes all the actors as existing. So
// rewiring is the same path as starting.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/coordinator/deployment.h"
#include "daemon/coordinator/feeder_handle.h"
#include "daemon/coordinator/graph_state_machine.h"
#include "daemon/coordinator/trace_lease.h"

namespace daglane::daemon {

// It belongs to the control loop.
class GraphController {
 public:
  struct Identity {
    // Random, so that graphs from different daemons can share an actor.
    uint32_t instance;
    std::string name;
    // Null if it is published.
    SessionPtr session;
    // Null if the session is to attach and feed it. Otherwise the daemon does, in this order.
    std::shared_ptr<client::SubmissionOrder> submission_order;
    // As in GraphInfo.
    uint32_t version = 0;
    // The version before it, if that one's callers are to move to this one.
    std::weak_ptr<GraphController> predecessor;
    // For one that is restored, as in its entry.
    std::map<std::string, uint32_t> actor_instances;
  };

  GraphController(Identity identity, v1::Plan plan, NodeResources& resources);
  ~GraphController() { TearDown(""); }

  const std::string& name() const { return identity_.name; }
  uint32_t instance() const { return identity_.instance; }
  uint32_t version() const { return identity_.version; }
  const SessionPtr& session() const { return identity_.session; }
  const v1::Plan& plan() const { return *plan_; }
  v1::GraphInfo Describe() const;
  // Why it has ended, or null.
  const Value& error() const { return machine_.error(); }
  bool was_torn_down() const { return was_torn_down_; }
  Async<> AwaitEnd();

  // Await it once. `peer_query` has reached every other node of the plan, and `files` is as in
  // SubmitRequest. If it fails, the caller must tear the graph down, and after kOutOfRange,
  // may plan it again.
  Async<absl::Status> Start(std::shared_ptr<const v1::GraphDef> def, const std::string& files,
                            const PeerQuery& peer_query);

  // The queue of the daemon's feeder for it. Retire waits until every such pointer has gone.
  absl::StatusOr<std::shared_ptr<ExecutionQueue>> queue() const;
  // What its local callers ring. It is made for the first of them.
  absl::StatusOr<std::shared_ptr<Doorbell>> CallerDoorbell();
  // Null unless a client feeds it.
  ClientFeederHandle* client_feeder() { return client_feeder_ ? &*client_feeder_ : nullptr; }

  // The deployment that has the latest counters, or null if there are none.
  std::shared_ptr<Deployment> observable_deployment() const;
  // Fails while another tracer has the graph. Gives what earlier deployments have left for this
  // one.
  absl::StatusOr<v1::TraceResponse> ClaimTrace(uint32_t tracer, bool stop);

  // Call it before `next` gets any request. The local callers move to that version if they can.
  void GiveWayTo(GraphController& next);
  // Requires GiveWayTo. Says whether its requests have all finished by the deadline.
  Async<bool> Retire(Deadline deadline);

  // Ends it, and starts to stop the actors that it declared. `why` follows "was torn down".
  void TearDown(std::string_view why);
  // Requires TearDown. Returns once those actors are gone, or their nodes are.
  Async<> Join();

 private:
  void OnReport(uint32_t generation, const internal::Report& report);
  // False unless the actor is a replica, and the graph can go on with the others.
  bool GoOnWithout(const internal::Report::Death& death);
  Async<> RewireForRestartedReplicas();
  Async<v1::State> StateOf(v1::ActorInfo actor) const;
  GraphEvent LossEvent(GraphEvent::Kind kind, uint32_t generation,
                       const internal::Report::Loss& loss) const;
  void Handle(const GraphEvent& event);
  void Perform(GraphAction action, const GraphEvent& event);
  void LogTransition(const GraphStateMachine::Transition& transition) const;

  // Replaces the current deployment, if there is one, and sends the outcome as an event.
  Async<> Deploy(uint32_t generation);
  Async<absl::Status> TryDeploy(uint32_t generation);
  Async<std::vector<NamedNodePlan>> SplitPlanAnew() const;
  Async<> KeepDefinitionForRewiring();
  // If the graph is traced, has the current deployment record, and keeps its events so far.
  Async<> CarryTrace();
  std::string RestartHoldup() const;

  const Identity identity_;
  const std::shared_ptr<const v1::Plan> plan_;
  Deployment::Base base_;
  // What the node plans of every deployment have in common.
  internal::NodePlan common_;
  // After the first deployment, it names every actor as existing, or is null if none can restart.
  std::shared_ptr<const v1::GraphDef> def_;

  GraphStateMachine machine_{Clock::now()};
  AsyncCondition changed_;
  // In the order of the plan. Those that have not been started have no name.
  std::vector<v1::ActorInfo> actors_;
  // The actors that have yet to take the current deployment's programs.
  std::set<int> slow_;
  // The replicas that this deployment has lost.
  std::set<int> lost_replicas_;
  bool ranks_have_joined_ = false;
  // It ended because its plan was out of date.
  bool contested_ = false;
  bool was_torn_down_ = false;
  TraceLease trace_lease_;

  CallbackGuard guard_;
  // One of these two is set, and `feeder_` points to it.
  std::optional<DaemonFeederHandle> daemon_feeder_;
  std::optional<ClientFeederHandle> client_feeder_;
  FeederHandle* feeder_ = nullptr;
  // The daemon feeder's queue. `is_unused_` is set once this and all its copies have gone.
  std::shared_ptr<ExecutionQueue> lent_queue_;
  const Future<bool> is_unused_;
  std::shared_ptr<Doorbell> caller_doorbell_;
  std::shared_ptr<Deployment> first_deployment_;
  std::shared_ptr<Deployment> deployment_;
  // Whether the feeder has been given the ends of `deployment_`.
  bool is_connected_ = false;
  AsyncScope deploying_;
};

using GraphPtr = std::shared_ptr<GraphController>;

}  // namespace daglane::daemon
