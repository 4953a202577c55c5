// The life of a worker: construct the actor, then serve its graphs and ordinary calls on one
// thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/actor/actor.h"
#include "worker/stack/stack_reporter.h"

namespace daglane::worker {

// Takes commands from kParentFd until it ends, destroys the actor, and returns. The caller must
// then end with KillProcessGroup. Call it once, from the main thread.
// A Python worker gives the last two; see nvidia_folders.h and stack_reporter.h.
absl::Status RunWorker(const ActorLoader& load, std::vector<std::string> python_paths = {},
                       const RegisterInterpreter& register_interpreter = nullptr);

}  // namespace daglane::worker
