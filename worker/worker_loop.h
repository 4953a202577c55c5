// The life of a worker: construct the actor, then serve its graphs and ordinary calls on one
// thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/actor/actor.h"

namespace daglane::worker {

// Takes commands from kParentFd until it ends, destroys the actor, and returns. The caller must
// then end with KillProcessGroup. Call it once, from the main thread.
// A Python worker gives its `python_paths`; see nvidia_folders.h.
absl::Status RunWorker(const ActorLoader& load, std::vector<std::string> python_paths = {});

}  // namespace daglane::worker
