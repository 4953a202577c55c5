// Actors from shared libraries that were built with <daglane/actor.h>.
#pragma once

#include "worker/actor/actor.h"

namespace daglane::worker {

// An ActorLoader. With no `cpp`, the actor has no methods.
absl::StatusOr<std::unique_ptr<Actor>> LoadCppActor(const internal::Construct& request,
                                                    LazyGpuBackend& gpu);

}  // namespace daglane::worker
