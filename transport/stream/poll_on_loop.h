// Makes an event loop the background thread of a Poller's connections.
#pragma once

#include <memory>

#include "core/async/async.h"
#include "transport/stream/poller.h"

namespace daglane::stream {

inline Async<> PollOnLoop(std::shared_ptr<Poller> poller) {
  DescriptorWatch watch(poller->fd());
  while (true) {
    co_await Readable(watch);
    poller->Dispatch();
  }
}

}  // namespace daglane::stream
