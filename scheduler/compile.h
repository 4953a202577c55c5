// Graph and cluster to plan. It is pure: the same input gives the same plan, byte for byte.
#pragma once

#include "absl/status/statusor.h"
#include "daglane/v1/graph.pb.h"
#include "daglane/v1/plan.pb.h"
#include "scheduler/ir/environment.h"

namespace daglane::scheduler {

// A fault in the graph or the cluster is reported as BadGraph describes.
absl::StatusOr<v1::Plan> Compile(const v1::GraphDef& def, const Environment& environment);

// Where an actor that belongs to no graph should run.
absl::StatusOr<v1::Placement> PlaceActor(const v1::ActorDef& actor, const Environment& environment);

// Gives a graph that declares no actor one for its built-in ops.
void AddDefaultActor(v1::GraphDef& def);

}  // namespace daglane::scheduler
