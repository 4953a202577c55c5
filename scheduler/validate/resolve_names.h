// Part of validation: checks each definition, and turns the names that it uses into positions.
#pragma once

#include "absl/status/statusor.h"
#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

// Leaves the tasks in the order listed, and levels, readers and all types but the inputs' unset.
absl::StatusOr<ValidatedGraph> ResolveNames(const v1::GraphDef& def);

}  // namespace daglane::scheduler
