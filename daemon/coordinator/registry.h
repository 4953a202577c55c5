// The graphs and actors that this daemon has been asked for, and who owns them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "daemon/coordinator/graph_controller.h"
#include "daemon/node/node_resources.h"

namespace daglane::daemon {

// Who is calling.
struct Caller {
  Reach reach;
  Cancelled cancelled;
};

// Thread-safe. An empty session stands for the daemon itself.
class Registry {
 public:
  Registry(NodeResources::Options resources, PeerConnections::Options peers)
      : resources_(std::move(resources)), peers_(resources_.node().name(), std::move(peers)) {}
  ~Registry() { Shutdown(); }

  const std::string& name() const { return resources_.node().name(); }
  NodeResources& resources() { return resources_; }
  PeerConnections& peers() { return peers_; }
  internal::Inventory TakeInventory() const;

  // `interrupt` asks whoever holds the session to close it, and must not block.
  absl::StatusOr<SessionPtr> OpenSession(std::function<void()> interrupt);
  void InterruptSession(std::string_view id);
  // Null for the daemon itself.
  absl::StatusOr<SessionPtr> FindSession(std::string_view id) const;
  // Ends all that it owns.
  void CloseSession(const SessionPtr& session);

  // The graph is `def`, whatever the request has. It starts on all of its nodes or on none.
  absl::StatusOr<GraphPtr> Submit(const v1::GraphDef& def, const v1::SubmitRequest& request,
                                  const Caller& caller);
  // An `instance` of 0 stands for any.
  absl::StatusOr<GraphPtr> FindGraph(std::string_view name, uint32_t instance = 0) const;
  // Sorted by name.
  std::vector<GraphPtr> Graphs() const;
  // Stops `actors` along with the actors that the graphs declared, and only then frees their
  // names.
  void Dispose(std::span<const GraphPtr> graphs, std::string_view why,
               std::span<const ActorPtr> actors = {});

  // On whichever node it belongs.
  absl::StatusOr<v1::ActorInfo> CreateActor(v1::CreateActorRequest request, const Caller& caller);

  // A request that has yet to be answered, which a drain waits for.
  struct Finish {
    void operator()(std::atomic<int>* count) const { --*count; }
  };
  using ActiveRequest = std::unique_ptr<std::atomic<int>, Finish>;
  // Fails once the daemon is stopping.
  absl::Status Begin(ActiveRequest& active_request);

  // Refuses anything new, and has each graph that runs here end once its executions have.
  void Drain();
  bool IsDrained() { return active_requests_ == 0 && resources_.AllPartsHaveEnded(); }

  // Ends everything, and refuses anything new.
  void Shutdown();

 private:
  struct OpenedSession {
    SessionPtr session;
    std::function<void()> interrupt;
  };

  absl::StatusOr<GraphPtr> TrySubmit(const v1::GraphDef& def, const v1::SubmitRequest& request,
                                     const Caller& caller);
  absl::StatusOr<GraphPtr> Register(const std::string& name, v1::Plan plan,
                                    const v1::SubmitRequest& request);
  absl::StatusOr<v1::ActorInfo> StartActor(const v1::CreateActorRequest& request,
                                           const v1::Placement& placement,
                                           const SessionPtr& session, const Cancelled& cancelled);
  // "STEM@N", which no daemon of the cluster has made before.
  std::string MakeName(std::string_view stem);
  // Requires `mutex_`.
  absl::StatusOr<SessionPtr> Owner(std::string_view id) const;

  NodeResources resources_;
  PeerConnections peers_;
  const std::shared_ptr<client::ExecutionOrder> execution_order_ =
      std::make_shared<client::ExecutionOrder>();
  std::atomic<uint32_t> names_made_ = 0;
  std::atomic<int> active_requests_ = 0;

  mutable std::mutex mutex_;
  std::map<std::string, OpenedSession, std::less<>> sessions_;
  std::map<std::string, GraphPtr, std::less<>> graphs_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace daglane::daemon
