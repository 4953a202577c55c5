// The writing end of a tcp channel.
#pragma once

#include <memory>

#include "transport/channel.h"
#include "transport/tcp/outgoing_frame.h"
#include "transport/tcp/progress_group.h"

namespace daglane::tcp {

struct WriterOptions {
  int depth = 1;
  Flow flow = Flow::kByCredit;
  Keep keep = Keep::kOwned;
  // Rung when there is room again.
  std::shared_ptr<Doorbell> owner;
};

// What is unsent when the end is destroyed is dropped.
std::unique_ptr<ChannelWriter> MakeWriter(std::unique_ptr<Socket> socket, WriterOptions options,
                                          std::shared_ptr<ProgressGroup> progress_group);

}  // namespace daglane::tcp
