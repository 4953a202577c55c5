// The chunks that follow a message on ExecuteStream, in either direction. They carry the message's
// large payloads, which are called its attachment.
#pragma once

#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/value/proto_codec.h"

namespace daglane::client {

inline constexpr size_t kChunkBytes = 1 << 20;

// Cuts an attachment into chunks.
class AttachmentWriter {
 public:
  explicit AttachmentWriter(Attachment attachment = {}) : attachment_(std::move(attachment)) {}

  bool done() const { return part_ == attachment_.parts.size(); }
  // Requires that it is not done.
  void Next(std::string& chunk);

 private:
  Attachment attachment_;
  size_t part_ = 0;
  // How many bytes have been written, padding included.
  uint64_t offset_ = 0;
};

// The attachment that holds just these bytes, as MessageReader gives them. They may be null.
Attachment AttachmentOf(const Value& bytes);

// Puts an attachment together from its chunks.
class AttachmentReader {
 public:
  bool done() const { return rest_.empty(); }

  absl::Status Begin(uint64_t size);
  absl::Status Add(std::string_view chunk);
  // The attachment as bytes, or null if its size was 0.
  Value Take() { return std::move(bytes_); }

 private:
  Value bytes_;
  std::span<char> rest_;
};

// Takes a stream's messages in turn, and gives each request or response with its attachment.
template <class Message>
class MessageReader {
 public:
  // Whether the last message that was announced still lacks some of its chunks.
  bool is_partway() const { return !attachment_.done(); }

  // After a failure the stream is out of step, and of no more use.
  absl::Status Add(Message next) {
    if (is_partway()) return attachment_.Add(next.chunk());
    if (!next.chunk().empty()) return BadArgument("a chunk arrived that no message had announced");
    message_ = std::move(next);
    return attachment_.Begin(message_.attachment_size());
  }

  // Requires that it is not partway.
  std::pair<Message, Value> Take() { return {std::move(message_), attachment_.Take()}; }

 private:
  Message message_;
  AttachmentReader attachment_;
};

}  // namespace daglane::client
