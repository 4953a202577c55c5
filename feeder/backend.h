// The way from a feeder to its graph or actor and back: a graph's channels, a connection to a
// worker, or a stream to a daemon.
#pragma once

#include <daglane/tensor.h>

#include <span>

#include "transport/ipc/waiter.h"
#include "transport/ticket.h"

namespace daglane::client {

// One thread at a time sends, and one at a time takes. The backend rings the feeder's doorbell when
// an output arrives. Each execution that is sent gets each output, in order, as a value or an
// error.
class FeederBackend {
 public:
  virtual ~FeederBackend() = default;

  virtual Pace pace() const = 0;
  // Those that Arrived reads. What comes on them rings the doorbell only once it has been read.
  virtual std::span<const int> sockets() const { return {}; }

  // Whether all that is sent from now on will fail. Any thread may ask.
  virtual bool broken() const { return false; }
  // Whether all that has been sent has left this process. Any thread may ask.
  virtual bool IsDelivered() const { return true; }

  // If false, it becomes true once an unfinished execution finishes.
  virtual bool CanSend() = 0;
  // Requires CanSend(). It has read the inputs when it returns, and may have moved from them. The
  // tasks that have not started by `deadline` are skipped. `ticket` is null, except where a daemon
  // passes on a client's.
  virtual void Send(std::span<Value> inputs, Deadline deadline, const Ticket* ticket) = 0;
  // Skips them from now on, for an unfinished execution. Those are counted from this backend's
  // first. It counts as sending.
  virtual void Cancel(uint64_t execution) = 0;
  // A tensor to fill and send as that input, or an error value. It counts as sending.
  virtual Value Borrow(size_t input, DType dtype, Dims shape) = 0;

  // May race with Take.
  virtual bool Arrived(size_t output) const = 0;
  // Requires Arrived(output).
  virtual Value Take(size_t output) = 0;

  // Makes a Send that is held up on another thread return. The backend is destroyed next.
  virtual void Interrupt() = 0;
};

}  // namespace daglane::client
