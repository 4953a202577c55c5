// The proof that a plan cannot deadlock, however many executions are in flight.
//
// ProveNoDeadlock plays one execution. A receive waits for its send; an NCCL send waits for its
// receive; a task in a meeting waits for all the others; no other step waits. A step that can be
// taken stays so until it is, so if one order of play finishes, every order does.
//
// That covers any number of executions. Take the oldest that some program has yet to finish. Each
// program uses each of its channels once in an execution, so all have been emptied of older values,
// and a channel holds at least one value whatever user code keeps. So in that execution no send
// waits for room, which is the situation that was played, and it finishes. The feeder only helps,
// as it takes outputs in any order while it waits.
#pragma once

#include "absl/status/status.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// Requires that each channel is sent once, and received once by each reader. The error spells out
// who waits for whom.
absl::Status ProveNoDeadlock(const v1::Plan& plan);

}  // namespace daglane::scheduler
