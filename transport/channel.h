// A bounded queue of values with one writer and any number of readers, each of which gets them all.
//
// No call blocks. A channel that becomes readable or writable rings the doorbell of whoever may be
// waiting for that. Each end is used by one thread at a time; the values that it hands out may be
// kept for ever, by any thread, and hold up nothing.
#pragma once

#include <daglane/tensor.h>

#include "absl/status/status.h"

namespace daglane {

class ChannelWriter {
 public:
  virtual ~ChannelWriter() = default;

  // Whether there is room for a value. There is while fewer than the channel's depth are unread.
  // Once true, it stays so until the next Write or Borrow.
  virtual bool Writable() = 0;

  // Requires Writable(). It has finished with any memory that `value` views when it returns. It
  // fails, and writes nothing, only if there is no memory for the value; a short error always fits.
  virtual absl::Status Write(Value value) = 0;

  // A tensor that Write can pass on without copying it, or null if there is none to lend just now.
  virtual Value Borrow(DType dtype, Dims shape) = 0;
  virtual Value BorrowOnGpu(DType /*dtype*/, Dims /*shape*/) { return {}; }
};

class ChannelReader {
 public:
  virtual ~ChannelReader() = default;

  // Unlike other calls, this may race with Read, so that a thread can poll without a lock.
  virtual bool Readable() const = 0;

  // Requires Readable(). A value that cannot be received becomes an error value.
  virtual Value Read() = 0;

  // A channel whose tensors travel apart has nothing readable until its reader has asked for the
  // next value with Prefetch, which requires Prefetchable(). The value then becomes readable when
  // its tensors have arrived, and that rings no doorbell. Other channels need neither call.
  virtual bool Prefetchable() const { return Readable(); }
  virtual void Prefetch() {}
};

// These write a value with a ticket; see core/value/ticketed_value.h. The second writes the value
// alone if `ticket` is null.
absl::Status WriteTicketed(ChannelWriter& writer, Value value, const Value& ticket);
inline absl::Status WriteWithTicket(ChannelWriter& writer, Value&& value, const Value& ticket) {
  return ticket.is_null() ? writer.Write(std::move(value))
                          : WriteTicketed(writer, std::move(value), ticket);
}

// Writes an error value, or a shorter one if there is no memory for that. Requires Writable().
void WriteError(ChannelWriter& writer, const Value& error, const Value& ticket = {});

// A tensor to fill: borrowed if `writer` is not null and has one to lend, else in private memory.
// An error value if the shape is impossible or memory has run out.
Value BorrowOrAllocate(ChannelWriter* writer, DType dtype, Dims shape);

}  // namespace daglane
