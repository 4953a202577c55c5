// Runs the compiler on as much of the cluster as a graph or an actor needs.
//
// That is this node, and those that its actors name or are running on. The rest are asked only if
// those have too few GPUs. So a node that is silent, or far away, delays no graph that is not for
// it.
#pragma once

#include "daemon/cluster/peer_query.h"
#include "daemon/node/node_resources.h"

namespace daglane::daemon {

absl::StatusOr<v1::Plan> PlanGraph(const v1::GraphDef& def, const NodeResources& resources,
                                   PeerQuery& peer_query);

// For a cluster that need not exist, nor the files of its constants.
absl::StatusOr<v1::Plan> PlanGraph(const v1::GraphDef& def, const NodeResources& resources,
                                   const v1::Cluster& cluster);

// For one that belongs to no graph.
absl::StatusOr<v1::Placement> PlaceActor(const v1::ActorDef& def, const NodeResources& resources,
                                         PeerQuery& peer_query);

}  // namespace daglane::daemon
