// The passes that turn a validated graph into a plan, in the order in which they run. Each fills in
// more of the plan, and is defined in the file of its name.
#pragma once

#include "absl/status/status.h"
#include "scheduler/ir/environment.h"
#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

// Each actor's node and GPUs.
absl::Status PlaceActors(const ValidatedGraph& graph, const Environment& environment,
                         v1::Plan& plan);

// The next five change the graph rather than the plan.

// A task on a mesh becomes one on each of its actors, with the collectives between them.
absl::Status Shard(ValidatedGraph& graph, const Environment& environment, v1::Plan& plan);

// A built-in op that names no actor gets one.
absl::Status PlaceOps(ValidatedGraph& graph, const Environment& environment, v1::Plan& plan);

// A fold whose arguments are on several nodes becomes a tree.
absl::Status BuildReductionTrees(ValidatedGraph& graph, const Environment& environment,
                                 v1::Plan& plan);

// Methods get their settings. A graph that batches, streams or the like becomes a serving graph.
absl::Status PlanServing(ValidatedGraph& graph, const Environment& environment, v1::Plan& plan);

// Built-in ops are gathered into partitions, and the element-wise ones in those into chains.
absl::Status Fuse(ValidatedGraph& graph, const Environment& environment, v1::Plan& plan);

// The values, tasks, inputs, outputs and options, which need no decisions.
absl::Status LowerToPlan(const ValidatedGraph& graph, const Environment& environment,
                         v1::Plan& plan);

// The edges, each with its transport and the reason for it.
absl::Status ResolveTransports(const ValidatedGraph& graph, const Environment& environment,
                               v1::Plan& plan);

// The channels that serve the edges, and NCCL's communicators.
absl::Status AssignChannels(const ValidatedGraph& graph, const Environment& environment,
                            v1::Plan& plan);

// The plan's communicator for one of the GraphDef's, which it adds at first use.
int SuppliedCommunicator(const ValidatedGraph& graph, int source, v1::Plan& plan);

// The communicators and channels of the tasks that meet.
absl::Status FormGroups(const ValidatedGraph& graph, const Environment& environment,
                        v1::Plan& plan);

// Adds nothing. It refuses a serving graph whose ranks the proof against deadlock does not cover.
absl::Status CheckServingRanks(const ValidatedGraph& graph, const Environment& environment,
                               v1::Plan& plan);

// The programs.
absl::Status Schedule(const ValidatedGraph& graph, const Environment& environment, v1::Plan& plan);

// Each channel's depth and slot size.
absl::Status SizeChannels(const ValidatedGraph& graph, const Environment& environment,
                          v1::Plan& plan);

}  // namespace daglane::scheduler
