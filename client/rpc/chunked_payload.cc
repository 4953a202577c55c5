#include "client/rpc/chunked_payload.h"

#include <algorithm>

#include "core/base/text.h"

namespace daglane::client {

void AttachmentWriter::Next(std::string& chunk) {
  const Attachment::Part& part = attachment_.parts[part_];
  const std::string_view payload(static_cast<const char*>(part.payload.raw().data),
                                 part.payload.raw().word);
  const uint64_t padding = part.offset - std::min(offset_, part.offset);
  chunk.assign(padding, '\0');
  chunk += payload.substr(offset_ + padding - part.offset, kChunkBytes - padding);
  offset_ += chunk.size();
  if (offset_ == part.offset + payload.size()) ++part_;
}

Attachment AttachmentOf(const Value& bytes) {
  if (bytes.is_null()) return {};
  return {.parts = {{0, bytes}}, .size = bytes.raw().word};
}

absl::Status AttachmentReader::Begin(uint64_t size) {
  if (size == 0) return absl::OkStatus();
  daglane_object* buffer = daglane_allocate(size);
  if (buffer == nullptr) {
    return absl::ResourceExhaustedError("there is no memory for an attachment of " +
                                        FormatBytes(size));
  }
  rest_ = {detail::Payload<char>(buffer), size};
  bytes_ = Value::Adopt({.kind = static_cast<uint8_t>(Value::Kind::kBytes),
                         .word = size,
                         .data = rest_.data(),
                         .owner = buffer});
  return absl::OkStatus();
}

absl::Status AttachmentReader::Add(std::string_view chunk) {
  if (chunk.empty() || chunk.size() > rest_.size())
    return BadArgument("the chunks do not add up to attachment_size");
  std::ranges::copy(chunk, rest_.begin());
  rest_ = rest_.subspan(chunk.size());
  return absl::OkStatus();
}

}  // namespace daglane::client
