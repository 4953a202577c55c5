// Sends values on a ByteStream, and keeps what does not fit it yet.
//
// Each value is its size as a 64-bit word, and then its encoding, as on a tcp channel.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "transport/definition_cache.h"
#include "transport/stream/byte_stream.h"
#include "transport/tcp/outgoing_frame.h"

namespace daglane::stream {

// A thread moves at most about this much at a time, and then wakes itself to go on later. So a
// large value holds up neither an event loop nor whoever waits for a lock.
inline constexpr size_t kLargestTurn = size_t{4} << 20;

// For one thread at a time.
class ValueWriter {
 public:
  // `doorbell` is this end's.
  ValueWriter(tcp::Keep keep, std::shared_ptr<Doorbell> doorbell)
      : keep_(keep), doorbell_(std::move(doorbell)) {}

  // Until this is called, values wait in memory. The stream must outlive the writer.
  void Connect(ByteStream& stream) { stream_ = &stream; }

  // Adds a value to the next message, or an error in its place if there is no memory for it.
  void Add(Value value);

  // Ends the message. It has finished with any memory that the values view when it returns.
  void Send();
  // The same, but this message and those after it wait for a call of Release.
  void Hold();
  // Lets the oldest message that is held go. Call Flush afterwards.
  void Release() { holds_.pop_front(); }

  // Sends what fits. If some is left, this end's background thread is woken when there is room.
  void Flush() {
    if (!flushed()) Flush(/*patiently=*/false);
  }
  bool flushed() const { return frames_.empty(); }
  uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  using FramePtr = std::unique_ptr<tcp::OutgoingFrame>;

  absl::Status AddFrame(Value value);
  void Flush(bool patiently);
  // Returns what ByteStream::Write does.
  std::optional<size_t> WriteOnce();
  size_t NumSendable() const;
  void DropOldest();
  void EndMessage();

  const tcp::Keep keep_;
  const std::shared_ptr<Doorbell> doorbell_;
  ByteStream* stream_ = nullptr;
  DefinitionCache definitions_;
  std::deque<FramePtr> frames_;
  std::vector<FramePtr> spare_frames_;
  // These count frames from the first that was ever added.
  uint64_t num_dropped_ = 0;
  uint64_t message_start_ = 0;
  std::deque<uint64_t> holds_;
  uint64_t bytes_sent_ = 0;
};

}  // namespace daglane::stream
