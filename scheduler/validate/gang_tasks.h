// Part of validation: finds the tasks that run together, and the actors that follow from arguments.
#pragma once

#include "absl/status/status.h"
#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

// Takes the tasks in the order listed. Afterwards each has an actor and a lead.
absl::Status FindMeetings(ValidatedGraph& graph);

}  // namespace daglane::scheduler
