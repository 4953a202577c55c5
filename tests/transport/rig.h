// How a backend joins the conformance suite: it defines MakeRig, and links conformance.cc. If its
// ends can be on different threads and in different processes, it links concurrent_conformance.cc
// too.
#pragma once

#include <memory>

#include "transport/channel.h"
#include "transport/ipc/doorbell.h"

namespace daglane::testing {

// One channel, whose ends are each opened once, perhaps after a fork.
class Rig {
 public:
  virtual ~Rig() = default;

  virtual std::unique_ptr<ChannelWriter> OpenWriter() = 0;
  virtual std::unique_ptr<ChannelReader> OpenReader(int index) = 0;
};

struct RigOptions {
  int num_readers = 1;
  int depth = 4;
  // The ends will be on threads of one process. ThreadSanitizer can follow them only if they use
  // the same addresses for the same memory.
  bool threaded = false;
  // The doorbells to ring: the writer's, then each reader's. If empty, nobody listens.
  std::vector<std::shared_ptr<Doorbell>> doorbells;
};

std::unique_ptr<Rig> MakeRig(const RigOptions& options);

}  // namespace daglane::testing
