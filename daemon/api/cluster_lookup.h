// Finds graphs and actors by name, on this node or by passing the question to the daemon that has
// them.
#pragma once

#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// For one call.
class ClusterLookup {
 public:
  ClusterLookup(Registry& registry, Reach reach)
      : registry_(registry), peer_query_(registry.peers(), reach) {}

  // The peer that holds what this node does not, or null if there is none.
  absl::StatusOr<const Peer*> HolderOfGraph(const client::Target& graph);
  absl::StatusOr<const Peer*> HolderOfActor(const client::Target& actor);
  // For a message that it is nowhere.
  absl::Status Qualify(const absl::Status& status) const { return peer_query_.Qualify(status); }

  absl::Status Teardown(const client::Target& graph, bool kill_actors);
  absl::Status KillActor(const client::Target& actor, bool restart);
  absl::StatusOr<v1::TraceResponse> Trace(const client::Target& graph, uint32_t tracer, bool stop);
  v1::ListResponse List(bool stats);
  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& name);
  absl::StatusOr<v1::GetLogsResponse> GetLogs(const std::string& name);
  v1::Cluster GetCluster();

 private:
  v1::GetLogsResponse LogsOf(const v1::GraphInfo& graph);
  absl::Status NothingCalled(std::string_view name) const;

  Registry& registry_;
  PeerQuery peer_query_;
};

}  // namespace daglane::daemon
