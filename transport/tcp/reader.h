// The reading end of a tcp channel.
//
// Values land in a shared-memory channel, straight from the socket, and every reader on the node
// reads that. One of them holds the socket too. The others ring its progress thread as they would a
// writer.
#pragma once

#include <memory>

#include "transport/shm/writer.h"
#include "transport/tcp/progress_group.h"
#include "transport/tcp/socket.h"
#include "transport/tcp/wire.h"

namespace daglane::tcp {

struct ReaderOptions {
  int depth = 1;
  Flow flow = Flow::kByCredit;
  // The doorbell of this reader, if there is no other. Its Waiter must wake on the socket.
  std::shared_ptr<Doorbell> sole_reader;
};

// `landing` and `reader` are ends of that shared-memory channel.
std::unique_ptr<ChannelReader> MakeReader(std::unique_ptr<Socket> socket,
                                          std::unique_ptr<shm::Writer> landing,
                                          std::unique_ptr<ChannelReader> reader,
                                          ReaderOptions options,
                                          std::shared_ptr<ProgressGroup> progress_group);

}  // namespace daglane::tcp
