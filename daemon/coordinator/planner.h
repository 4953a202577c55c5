// Runs the compiler, on the pool, on as much of the cluster as a graph or an actor needs.
//
// That is this node, and those that its actors name or are running on. The rest are asked only if
// those have too few GPUs. So a node that is silent, or far away, delays no graph that is not for
// it.
#pragma once

#include <memory>

#include "daemon/cluster/peer_query.h"
#include "daemon/node/node_resources.h"

namespace daglane::daemon {

Async<absl::StatusOr<v1::Plan>> PlanGraph(std::shared_ptr<const v1::GraphDef> def,
                                          const NodeResources& resources, PeerQuery& peer_query);

// For a cluster that need not exist. The files of its constants need not exist either.
Async<absl::StatusOr<v1::Plan>> PlanGraph(std::shared_ptr<const v1::GraphDef> def,
                                          const NodeResources& resources,
                                          const v1::Cluster& cluster);

// For an actor that belongs to no graph.
Async<absl::StatusOr<v1::Placement>> PlaceActor(std::shared_ptr<const v1::ActorDef> def,
                                                const NodeResources& resources,
                                                PeerQuery& peer_query);

}  // namespace daglane::daemon
