// One value on its way into a socket, or another stream of bytes.
#pragma once

#include <sys/uio.h>

#include <span>
#include <vector>

#include "core/value/wire_codec.h"
#include "transport/tcp/socket.h"
#include "transport/tcp/wire.h"

namespace daglane::tcp {

// Which of a value's payloads may be sent from where they lie, after its write has returned.
enum class Keep {
  // Any that has an owner. An actor changes those only by copying them first.
  kOwned,
  // Only those that nothing else holds. A client may go on filling a tensor that it has submitted.
  kUnshared,
};

class OutgoingFrame {
 public:
  // Makes it hold `value`, none of which is sent. It may throw std::bad_alloc; nothing later does.
  void Pack(Value value, Keep keep);

  // Sends what the socket will take at once. False if the socket has ended.
  bool Send(Socket& socket);
  // Send in two steps, for a caller that writes several frames at once. The first describes the
  // unsent bytes, and returns how much of `batch` that took. The second notes that up to `count` of
  // those have been sent, and returns the rest of that count.
  size_t Gather(std::span<iovec> batch) const;
  size_t Advance(size_t count);

  bool sent() const { return next_ == spans_.size(); }

  // Copies what is unsent of the payloads that it may not keep.
  void Detach();

  // Lets go of the value, but not of the buffers.
  void Clear();

 private:
  struct Span {
    std::span<const std::byte> bytes;
    bool borrowed = false;
  };

  Value value_;
  Pieces pieces_;
  FrameSize size_ = 0;
  // The whole frame. Those before `next_` are sent, and so is what that one has lost at its front.
  std::vector<Span> spans_;
  size_t next_ = 0;
  // Room for all that is borrowed. Pages that Detach does not need are never touched.
  detail::Handle spill_;
};

}  // namespace daglane::tcp
