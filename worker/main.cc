// daglane-worker: the process in which the daemon runs one C++ actor.
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "worker/actor/cpp_actor.h"
#include "worker/control/command_queue.h"
#include "worker/worker_loop.h"

namespace {

bool finished = false;

// Registered first, so it runs after the destructors of the actor's statics. If the actor called
// exit itself, the daemon is there to clean up, and wants to see the status.
void EndWithChildren() {
  if (!finished) return;
  std::cout.flush();
  std::ignore = std::fflush(nullptr);
  daglane::worker::KillProcessGroup();
}

}  // namespace

int main() {
  // Standard output is a pipe to the log, which should have each line before any crash.
  std::ignore = std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::ignore = std::atexit(EndWithChildren);

  const absl::Status status = daglane::worker::RunWorker(daglane::worker::LoadCppActor);
  if (!status.ok()) std::cerr << "daglane-worker: " << status.message() << '\n';
  finished = status.ok();
  return status.ok() ? 0 : 1;
}
