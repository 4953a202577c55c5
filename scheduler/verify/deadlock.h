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
//
// A serving graph's actors do not keep to the order of their programs. They take every value as it
// comes, so no send waits for long, and run a task once it has its arguments and the call before it
// has run. The play shows that those needs have no cycle. So the oldest execution always has a task
// that can run: it is first in any order, and waits for later ones only until `max_wait` is over. A
// stream's next step is a new execution, and one that is paused holds no place.
//
// The play visits every replica. An execution visits one, and takes the others' results as skipped
// at once, which only removes waits. A reader that keeps order holds a replica's value back for
// older executions alone.
//
// That leaves what blocks an actor or its GPU's stream, for which FindServingHazard checks these:
//
//   All of an actor's meetings have the same ranks. Rank 0 picks one batch at a time, once every
//   rank
//     has its arguments, so the ranks enter the same meetings in the same order.
//   An actor receives on at most one NCCL channel, so it receives in the order of the one writer.
//   With each group taken as one, the NCCL channels have no cycle. So a send waits only for actors
//     further on, and a receive is posted only once its send has been.
//   Where there are meetings, an actor also sends on at most one NCCL channel. Otherwise one rank's
//     receive could wait behind a send to another, which is in the meeting already.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// Requires that each channel is sent once, and received once by each reader. The error spells out
// who waits for whom.
absl::Status ProveNoDeadlock(const v1::Plan& plan);

struct Hazard {
  // A result that is concerned.
  int value;
  // Sentences that say why, and what to change.
  std::string cause;
};

// Nothing if the plan is not a serving graph's.
std::optional<Hazard> FindServingHazard(const v1::Plan& plan);

}  // namespace daglane::scheduler
