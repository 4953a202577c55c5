// The graphs and actors that this daemon has been asked for, and who owns them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "daemon/coordinator/call_broker.h"
#include "daemon/coordinator/graph_controller.h"
#include "daemon/coordinator/request_gate.h"

namespace daglane::daemon {

// It belongs to the control loop. An empty session stands for the daemon itself.
class Registry {
 public:
  // It is set once something that goes on by itself has finished.
  using Completion = Future<bool>;

  Registry(NodeResources::Options resources, PeerConnections::Options peers, Threads& threads)
      : resources_(std::move(resources), threads),
        peers_(name(), std::move(peers), threads.pool()),
        gate_(std::make_shared<RequestGate>(name())),
        calls_(resources_, peers_, gate_) {}

  const std::string& name() const { return resources_.node().name(); }
  NodeResources& resources() { return resources_; }
  PeerConnections& peers() { return peers_; }
  const std::shared_ptr<RequestGate>& gate() const { return gate_; }
  CallBroker& calls() { return calls_; }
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
  // Sorted by name.
  std::vector<GraphPtr> Graphs() const;
  // Tears the graphs down, and stops `actors` along with the actors that the graphs declared. Only
  // then does it free the graphs' names.
  Completion Dispose(std::vector<GraphPtr> graphs, std::string_view why,
                     std::vector<ActorPtr> actors = {});

  // Starts it on whichever node it belongs.
  Async<absl::StatusOr<v1::ActorInfo>> CreateActor(v1::CreateActorRequest request, Reach reach);

  // Refuses anything new, and has each graph that runs here end once its executions have.
  void Drain();
  bool IsDrained() const { return gate_->is_empty() && resources_.AllPartsHaveEnded(); }

  // Ends everything, and refuses anything new.
  Completion Shutdown();

 private:
  struct OpenedSession {
    SessionPtr session;
    std::function<void()> interrupt;
  };
  using ActorRequest = std::shared_ptr<const v1::CreateActorRequest>;

  Async<absl::StatusOr<GraphPtr>> TrySubmit(std::shared_ptr<const v1::GraphDef> def,
                                            const v1::SubmitRequest& request, Reach reach);
  Async<> FinishDisposal(std::vector<GraphPtr> graphs, std::vector<ActorPtr> actors,
                         Completion done);
  Async<absl::StatusOr<v1::ActorInfo>> TryCreateActor(ActorRequest request, bool is_named,
                                                      SessionPtr session, Reach reach);
  Async<absl::StatusOr<v1::ActorInfo>> StartActor(ActorRequest request, v1::Placement placement,
                                                  SessionPtr session);
  // "STEM@N", which no daemon of the cluster has made before.
  std::string MakeName(std::string_view stem);

  NodeResources resources_;
  PeerConnections peers_;
  const std::shared_ptr<RequestGate> gate_;
  CallBroker calls_;
  const std::shared_ptr<client::SubmissionOrder> submission_order_ =
      std::make_shared<client::SubmissionOrder>();
  uint32_t names_made_ = 0;
  std::map<std::string, OpenedSession, std::less<>> sessions_;
  std::map<std::string, GraphPtr, std::less<>> graphs_;
  AsyncScope disposals_;
};

}  // namespace daglane::daemon
