// One end of the connection between a caller and a worker, which carries bytes in both directions.
//
// A graph's channel has slots that fit its values, which suits values that keep their size. Calls
// have arguments of any size, and a worker may have thousands of callers. So a connection has a
// small fixed buffer, through which a large value passes piece by piece. On one node that is a ring
// in shared memory, and between nodes it is a socket.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transport/ipc/doorbell.h"

namespace daglane::stream {

// No call blocks. One thread at a time writes, and one at a time reads.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // The socket to watch, or -1 if the other end rings this one's doorbell instead.
  virtual int socket() const = 0;

  // Each returns how many bytes it could take or give. It returns nothing once the connection has
  // ended, which for Read is after all that was written has been read.
  virtual std::optional<size_t> Write(std::span<const iovec> pieces) = 0;
  virtual std::optional<size_t> Read(std::span<std::byte> buffer) = 0;

  // Call when Write has taken nothing. It wakes the background thread of the other end, and has
  // this end's woken once there is room. Returns false if there is room already.
  virtual bool AskForRoom() = 0;

  // While this is set, all that arrives wakes this end's background thread.
  virtual void WakeOnArrival(bool wanted) = 0;

  // False once the worker has died, or its daemon has begun to stop.
  virtual bool TakesNewCalls() const = 0;

  // Whether all that was written would reach the other end even if this process exited now.
  virtual bool IsDelivered() const = 0;
};

enum class Side { kCaller, kWorker };

// `fds` is a socket, which under TLS has a file with its key after it. Or else it is the file of a
// RingFile, and the two descriptors of the other end's doorbell.
absl::StatusOr<std::unique_ptr<ByteStream>> OpenByteStream(std::vector<UniqueFd> fds, Side side);

}  // namespace daglane::stream
