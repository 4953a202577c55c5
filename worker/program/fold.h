// One vertex of a `reduce` or an `accumulate`, as a method.
#pragma once

#include "worker/actor/actor.h"

namespace daglane::worker {

// Builds the reducer, which is a built-in one or the actor's own. `gpu` may be null.
absl::StatusOr<Method> MakeFold(const v1::PlannedTask& planned, Actor& actor, Gpu* gpu);

}  // namespace daglane::worker
