// Finds graphs and actors by name, on this node or by passing the question to the daemon that has
// them.
#pragma once

#include "client/rpc/daemon_stub.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// For one call.
class ClusterLookup {
 public:
  template <class T>
  using Result = Async<absl::StatusOr<T>>;

  ClusterLookup(Registry& registry, Reach reach)
      : registry_(registry), peer_query_(registry.peers(), reach) {}

  // The peer that holds what this node does not, or null if there is none.
  Result<const Peer*> HolderOfGraph(const client::Target& graph);
  Result<const Peer*> HolderOfActor(const client::Target& actor);
  // As PeerQuery::Qualify.
  absl::Status Qualify(const absl::Status& status) const { return peer_query_.Qualify(status); }

  // Each answers the RPC of its name.
  Result<v1::TeardownResponse> Teardown(const v1::TeardownRequest& request);
  Result<v1::KillActorResponse> KillActor(const v1::KillActorRequest& request);
  Result<v1::TraceResponse> Trace(const v1::TraceRequest& request);
  Result<v1::ListResponse> List(const v1::ListRequest& request);
  Result<v1::DescribeResponse> Describe(const v1::DescribeRequest& request);
  Result<v1::GetLogsResponse> GetLogs(const v1::GetLogsRequest& request);
  Result<v1::GetStacksResponse> GetStacks(const v1::GetStacksRequest& request);
  Result<v1::CancelCallResponse> CancelCall(const v1::CancelCallRequest& request);
  Result<v1::GetClusterResponse> GetCluster(const v1::GetClusterRequest& request);

  // It ignores those that cannot be killed.
  Async<> KillEach(std::vector<client::Target> actors);
  Async<> KillLaterReplicas(std::string name);

 private:
  Async<> KillRemoteActors(std::vector<client::Target> actors);
  Async<v1::GetLogsResponse> LogsOf(const v1::GraphInfo& graph, v1::GetLogsRequest request);
  v1::GraphInfo WithDraining(v1::GraphInfo graph) const;
  void AddLocalLogs(const v1::GetLogsRequest& request, v1::GetLogsResponse& response) const;
  absl::Status NothingCalled(std::string_view name) const;

  Registry& registry_;
  PeerQuery peer_query_;
};

}  // namespace daglane::daemon
