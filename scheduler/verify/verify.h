// Checks a plan's invariants from the plan alone, trusting nothing that a pass computed. Each check
// assumes that those above it have passed.
#pragma once

#include "absl/status/status.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// Every position is in range, and each value has at most one maker.
absl::Status VerifyLowering(const v1::Plan& plan);

// Every actor has a node, and no GPU is given out more than whole.
absl::Status VerifyPlacement(const v1::Plan& plan);
// Each mesh keeps to its memory budget.
absl::Status VerifyShardings(const v1::Plan& plan);

// Each edge starts at its value's maker, and its transport can join its two ends.
absl::Status VerifyEdges(const v1::Plan& plan);

// Channels carry exactly the edges, and no communicator has two ranks on one GPU.
absl::Status VerifyChannels(const v1::Plan& plan);

// Each meeting has one task on each rank of its group, and each rank has a way to every other.
absl::Status VerifyGroups(const v1::Plan& plan);

// Each program sends, receives and runs what it should, once, in an order that has its arguments
// ready; and no number of executions can deadlock.
absl::Status VerifyPrograms(const v1::Plan& plan);

// Every channel can hold a value, as the proof against deadlock assumes.
absl::Status VerifySizes(const v1::Plan& plan);

// All of the above.
absl::Status VerifyPlan(const v1::Plan& plan);

}  // namespace daglane::scheduler
