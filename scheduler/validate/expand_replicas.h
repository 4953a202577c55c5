// Rewrites a graph so that each replica is an actor of its own, before anything else looks at it.
//
// Replica 0 keeps its actor's name and tasks, and replica K gets copies called NAME#K. Every other
// actor that reads one of their results gets a `coalesce` of all its copies. An execution visits
// one replica, and the copies from the others count as skipped. All that is added comes last in its
// list, so errors still point into the user's file.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "daglane/v1/graph.pb.h"
#include "scheduler/ir/environment.h"

namespace daglane::scheduler {

// Nothing if no actor has replicas. Mistakes that have nothing to do with them are left for
// Validate.
absl::StatusOr<std::optional<v1::GraphDef>> ExpandReplicas(const v1::GraphDef& def,
                                                           const Environment& environment);

// Gives a graph the actors of the plan that was compiled from it.
void AddReplicasOf(const v1::Plan& plan, v1::GraphDef& def);

}  // namespace daglane::scheduler
