// The way from a feeder to its graph or actor and back: a graph's channels, a connection to a
// worker, or a stream to a daemon.
#pragma once

#include <daglane/tensor.h>

#include <span>

#include "transport/envelope.h"
#include "transport/ipc/waiter.h"
#include "transport/stream/result_tag.h"
#include "transport/ticket.h"

namespace daglane::client {

using stream::ResultTag;

// In a ResultTag, it says that the value is an error with which all unfinished requests fail.
inline constexpr uint64_t kEveryRequest = ~uint64_t{0};

// All that a request has besides its inputs.
struct Submission {
  // The tasks that have not started by then are skipped.
  Deadline deadline = kNever;
  // In a graph that streams, each step's outputs come as an item, and the request's own outputs
  // only say how it ended. Otherwise those are the last step's.
  bool wants_items = false;
  // Only a daemon sets these, for the client that it submits for.
  const Ticket* ticket = nullptr;
  uint64_t client = 0;
};

// One thread at a time sends, and one at a time takes. The backend rings the feeder's doorbell when
// an output arrives. Each request that is sent gets each output, as a value or an error. Requests
// are counted from this backend's first.
class FeederBackend {
 public:
  virtual ~FeederBackend() = default;

  virtual Pace pace() const = 0;
  // Those that Arrived reads. What comes on them rings the doorbell only once it has been read.
  virtual std::span<const int> sockets() const { return {}; }

  // Whether all that is sent from now on will fail. Any thread may ask.
  virtual bool broken() const { return false; }
  // For calls: whether the actor has died, and has not answered since. Any thread may ask.
  virtual bool is_down() const { return false; }
  // For calls: the source in their tickets. Request n has the number n + 1 there.
  virtual uint64_t source() const { return 0; }
  // Whether all that has been sent has left this process. Any thread may ask.
  virtual bool IsDelivered() const { return true; }

  // If false, it becomes true once an unfinished request finishes.
  virtual bool CanSend() = 0;
  // Requires CanSend(). It has read the inputs when it returns, and may have moved from them.
  virtual void Send(std::span<Value> inputs, const Submission& submission) = 0;

  // These three count as sending.

  // Skips an unfinished request's tasks from now on.
  virtual void Cancel(uint64_t request) = 0;
  // Says that the reader of a request's stream has taken that many more items.
  virtual void Grant(uint64_t /*request*/, uint32_t /*items*/) {}
  // A tensor to fill and send as that input, or an error value.
  virtual Value Borrow(size_t input, DType dtype, Dims shape) = 0;

  // May race with Take.
  virtual bool Arrived(size_t output) const = 0;
  // Requires Arrived(output). It says in `tag` what the value is for, unless the signature is
  // ordered and it is for the oldest request that lacks this output. Items come as output 0.
  virtual Value Take(size_t output, ResultTag& tag) = 0;

  // Fails the requests that visit that replica with `error`, and sends it no more. It counts as
  // both sending and taking.
  virtual void LoseReplica(Replica /*replica*/, const Value& /*error*/) {}

  // Makes a Send that is held up on another thread return. The backend is destroyed next.
  virtual void Interrupt() {}
};

}  // namespace daglane::client
