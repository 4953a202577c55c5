// The graphs and actors that this daemon has been asked for, and who owns them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "daemon/coordinator/call_broker.h"
#include "daemon/coordinator/graph_table.h"
#include "daemon/coordinator/request_gate.h"
#include "daemon/coordinator/restorer.h"
#include "daemon/process_group/process_group_table.h"

namespace daglane::daemon {

// It belongs to the control loop. An empty session stands for the daemon itself.
class Registry {
 public:
  // It is set once something that goes on by itself has finished.
  using Completion = Future<bool>;

  Registry(NodeResources::Options resources, PeerConnections::Options peers, Threads& threads)
      : resources_(
            std::move(resources), threads,
            [this](JoinRequest request) { process_groups_.Join(std::move(request)); },
            std::bind_front(&Registry::RemoveExited, this)),
        peers_(name(), std::move(peers), threads.pool()),
        gate_(std::make_shared<RequestGate>(name())),
        calls_(resources_, peers_, gate_),
        process_groups_(resources_, peers_),
        graphs_(gate_) {}

  // From then on, it keeps published graphs and detached actors in that folder. Those that are
  // there already start once the control loop runs.
  absl::Status OpenState(const std::string& folder);

  const std::string& name() const { return resources_.node().name(); }
  NodeResources& resources() { return resources_; }
  PeerConnections& peers() { return peers_; }
  const std::shared_ptr<RequestGate>& gate() const { return gate_; }
  CallBroker& calls() { return calls_; }
  ProcessGroupTable& process_groups() { return process_groups_; }
  internal::Inventory TakeInventory() const;

  // `interrupt` asks whoever holds the session to close it.
  absl::StatusOr<SessionPtr> OpenSession(std::function<void()> interrupt);
  void InterruptSession(std::string_view id);
  // Null for the daemon itself. It fails once the daemon is stopping.
  absl::StatusOr<SessionPtr> FindSession(std::string_view id) const;
  // Ends all that it owns.
  Completion CloseSession(const SessionPtr& session);

  // The graph is `def`, whatever the request has. It starts on all of its nodes or on none.
  Async<absl::StatusOr<GraphPtr>> Submit(std::shared_ptr<const v1::GraphDef> def,
                                         const v1::SubmitRequest& request, Reach reach);
  // An `instance` of 0 stands for any.
  absl::StatusOr<GraphPtr> FindGraph(std::string_view name, uint32_t instance = 0) const;
  const GraphTable& graphs() const { return graphs_; }

  // What the state folder has that is waiting to be restored, and has no workers.
  v1::ListResponse ListUnrestored() const;
  bool IsUnrestored(const EntryKey& key, uint32_t instance = 0) const;
  // Starts a graph or an actor from the state folder.
  Async<absl::Status> Restore(SnapshotPtr snapshot);

  // Ends every version of a graph, unless its name is empty, and those actors. Neither will be
  // restored, and nor will the actor called `unrestored_actor`.
  Future<absl::Status> Remove(const std::string& graph, std::vector<ActorPtr> actors,
                              const std::string& unrestored_actor = {});
  // For an actor that has asked to end.
  void RemoveExited(const SupervisedActor& actor);
  // Tears the graphs down, and stops `actors` along with the actors that the graphs declared. Only
  // then does it free the graphs' names.
  Completion Dispose(std::vector<GraphPtr> graphs, std::string_view why,
                     std::vector<ActorPtr> actors = {});

  // Starts it on whichever node it belongs.
  Async<absl::StatusOr<v1::ActorInfo>> CreateActor(v1::CreateActorRequest request, Reach reach);

  // Refuses anything new, and has each graph that runs here end once its executions have.
  void Drain();
  bool IsDrained() const { return gate_->is_empty() && resources_.AllPartsHaveEnded(); }
  // Returns when the gate closes, or at the deadline.
  Async<> AwaitClosing(Deadline deadline);

  // Ends everything, and refuses anything new.
  Completion Shutdown();

 private:
  struct OpenedSession {
    SessionPtr session;
    std::function<void()> interrupt;
  };
  struct GraphRequest {
    std::shared_ptr<const v1::GraphDef> def;
    // As in SubmitRequest.
    std::string files;
    std::string session;
    bool attach = false;
    bool replace = false;
    Deadline::duration drain_time{};
    Reach reach = Reach::kCluster;
    // Null unless it is to be kept in the state folder.
    SnapshotPtr snapshot;
  };

  struct ActorRequest {
    std::shared_ptr<const v1::CreateActorRequest> message;
    bool is_named = true;
    SessionPtr session;
    Reach reach = Reach::kCluster;
  };

  // Fails if the name is taken on this node.
  absl::Status CheckPublishable(const GraphRequest& request) const;
  GraphController::Identity IdentityOf(const GraphRequest& request, const v1::Plan& plan);
  Async<absl::StatusOr<GraphPtr>> StartGraph(GraphRequest request);
  Async<absl::StatusOr<GraphPtr>> TrySubmit(const GraphRequest& request);
  // Commits and activates a graph that has started, or disposes of one that has not. It goes on
  // even if the caller gives up, since the state folder may have been changed by then.
  Async<> Conclude(GraphPtr graph, absl::Status status, GraphRequest request,
                   Future<absl::Status> outcome);
  Async<> Retire(GraphPtr graph, Deadline deadline);
  Async<> FinishDisposal(std::vector<GraphPtr> graphs, std::vector<ActorPtr> actors,
                         Completion done);
  Async<absl::StatusOr<v1::ActorInfo>> TryCreateActor(const ActorRequest& request);
  Async<absl::Status> RestoreActor(SnapshotPtr snapshot);
  // `snapshot` may be null.
  Async<absl::StatusOr<v1::ActorInfo>> StartActor(SupervisedActor::Options options,
                                                  SessionPtr session, bool waits,
                                                  SnapshotPtr snapshot);
  // "STEM@N", which no daemon of the cluster has made before.
  std::string MakeName(std::string_view stem);

  NodeResources resources_;
  PeerConnections peers_;
  const std::shared_ptr<RequestGate> gate_;
  CallBroker calls_;
  ProcessGroupTable process_groups_;
  GraphTable graphs_;
  // Both are null without a state folder.
  std::unique_ptr<DurableState> state_;
  std::unique_ptr<Restorer> restorer_;
  AsyncCondition gate_closed_;
  const std::shared_ptr<client::SubmissionOrder> submission_order_ =
      std::make_shared<client::SubmissionOrder>();
  uint32_t names_made_ = 0;
  std::map<std::string, OpenedSession, std::less<>> sessions_;

  AsyncScope disposals_;
};

}  // namespace daglane::daemon
