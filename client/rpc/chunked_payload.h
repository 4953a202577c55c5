// Sends and receives the chunks that follow a message on ExecuteStream, in either direction.
#pragma once

#include <algorithm>
#include <string>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"

namespace daglane::client {

inline constexpr size_t kChunkBytes = 1 << 20;

// Writes `message` and then its attachment with `write(message)`, which says whether it could.
template <class Message, class Write>
bool WriteWithAttachment(Message& message, const Attachment& attachment, const Write& write) {
  message.set_attachment_size(attachment.size);
  if (!write(message)) return false;
  Message chunk;
  uint64_t offset = 0;
  for (const Attachment::Part& part : attachment.parts) {
    std::string_view rest(static_cast<const char*>(part.payload.raw().data),
                          part.payload.raw().word);
    std::string& bytes = *chunk.mutable_chunk();
    for (bytes.assign(part.offset - offset, '\0'); !rest.empty(); bytes.clear()) {
      const std::string_view piece = rest.substr(0, kChunkBytes - bytes.size());
      bytes += piece;
      rest.remove_prefix(piece.size());
      if (!write(chunk)) return false;
    }
    offset = part.offset + part.payload.raw().word;
  }
  return true;
}

// Reads the attachment of `message` with `read(&chunk)`. Returns it as bytes, or null if there is
// none. After a failure the stream is out of step, and of no more use.
template <class Message, class Read>
absl::StatusOr<Value> ReadAttachment(const Message& message, const Read& read) {
  const uint64_t size = message.attachment_size();
  if (!message.chunk().empty()) return BadArgument("a chunk arrived that no message had announced");
  if (size == 0) return Value();
  daglane_object* buffer = daglane_allocate(size);
  if (buffer == nullptr) {
    return absl::ResourceExhaustedError("there is no memory for an attachment of " +
                                        FormatBytes(size));
  }
  char* bytes = detail::Payload<char>(buffer);
  Value attachment = Value::Adopt({.kind = static_cast<uint8_t>(Value::Kind::kBytes),
                                   .word = size,
                                   .data = bytes,
                                   .owner = buffer});
  Message chunk;
  for (uint64_t done = 0; done < size; done += chunk.chunk().size()) {
    if (!read(&chunk))
      return absl::UnavailableError("the stream ended in the middle of an attachment");
    if (chunk.chunk().empty() || chunk.chunk().size() > size - done) {
      return BadArgument("the chunks do not add up to attachment_size");
    }
    std::ranges::copy(chunk.chunk(), bytes + done);
  }
  return attachment;
}

}  // namespace daglane::client
