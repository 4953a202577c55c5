// The writing end of a shared-memory channel.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "transport/channel.h"
#include "transport/ipc/doorbell.h"
#include "transport/shm/segment.h"

namespace daglane::shm {

// It also takes values that are encoded already, such as those that come off a socket.
class Writer : public ChannelWriter {
 public:
  // Requires Writable(). Where to put the next value's encoding, which Publish then passes on.
  virtual absl::StatusOr<std::span<std::byte>> Reserve(size_t size) = 0;
  virtual void Publish(size_t size) = 0;

  // How many values could be written if nothing more were read. While that is below the channel's
  // depth, readers ring as they read.
  virtual uint32_t Room() = 0;
};

std::unique_ptr<Writer> MakeWriter(std::shared_ptr<Segment> segment,
                                   std::vector<std::shared_ptr<Doorbell>> readers);

}  // namespace daglane::shm
