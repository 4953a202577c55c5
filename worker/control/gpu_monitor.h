// Ends a worker whose CUDA context has been lost.
//
// After a device-side assert, an illegal address or the like, the process lives on, but nothing on
// its streams ever runs, and only a new process can use the GPU again. Its readers would wait for
// ever. So the worker tells the daemon CUDA's message and exits, as an actor that has died.
//
// It watches every GPU on which the process has a context, whoever made that, and makes none
// itself.
#pragma once

#include <thread>

#include "worker/control/command_queue.h"

namespace daglane::worker {

class GpuMonitor {
 public:
  // Starts a thread that checks a few times a second.
  static absl::StatusOr<std::unique_ptr<GpuMonitor>> Start(CommandQueue& commands);

  // Checks at once, because something has failed with this error. If the context's loss is the
  // cause, the client hears of the death and not of the error, which goes to the actor's log. Any
  // thread may call it.
  void CheckAfter(const Value& error) const;

 private:
  GpuMonitor(CommandQueue& commands, std::jthread thread)
      : commands_(commands), thread_(std::move(thread)) {}

  CommandQueue& commands_;
  std::jthread thread_;
};

}  // namespace daglane::worker
