// The first pass, and the only one that sees a graph as its author wrote it.
#pragma once

#include "absl/status/statusor.h"
#include "scheduler/ir/environment.h"
#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

absl::StatusOr<ValidatedGraph> Validate(const v1::GraphDef& def, const Environment& environment);

}  // namespace daglane::scheduler
