// What an actor's code may use of its worker, from any thread and outside any call.
#pragma once

#include "worker/control/command_queue.h"
#include "worker/status/status_page.h"

namespace daglane::worker {

struct ThisWorker {
  CommandQueue* commands = nullptr;
  StatusPage* status = nullptr;
};

// A worker sets it before it constructs its actor. In any other process, its members are null.
inline ThisWorker this_worker;

}  // namespace daglane::worker
