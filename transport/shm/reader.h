// A reading end of a shared-memory channel.
#pragma once

#include <memory>

#include "transport/channel.h"
#include "transport/ipc/doorbell.h"
#include "transport/shm/segment.h"

namespace daglane::shm {

// `index` is below the channel's number of readers, and each is used once.
std::unique_ptr<ChannelReader> MakeReader(std::shared_ptr<Segment> segment, uint32_t index,
                                          std::shared_ptr<Doorbell> writer);

}  // namespace daglane::shm
