// Receives the values that a ValueWriter sends.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "transport/definition_cache.h"
#include "transport/stream/byte_stream.h"

namespace daglane::stream {

// For one thread at a time. It reads at most a few small values ahead of the one that is asked for.
class ValueReader {
 public:
  // `doorbell` is this end's. The stream must outlive the reader.
  ValueReader(ByteStream& stream, std::shared_ptr<Doorbell> doorbell)
      : stream_(stream), doorbell_(std::move(doorbell)) {}

  // Reads what has arrived of the next value, and returns it once it is whole. Nothing else holds
  // its memory. A value that cannot be received becomes an error value.
  std::optional<Value> Receive();

  // Whether Receive has found that no more will come.
  bool ended() const { return ended_; }

 private:
  // Each says whether it has put the next value in `decoded_`.
  bool DecodeBuffered();
  bool ContinueLarge();
  Value TakeDecoded() {
    Value value = std::move(decoded_);
    definitions_.Restore(value);
    return value;
  }
  // Returns how many bytes it read.
  size_t Read(std::span<std::byte> into);

  ByteStream& stream_;
  const std::shared_ptr<Doorbell> doorbell_;
  DefinitionCache definitions_;
  Value decoded_;
  bool ended_ = false;

  // The bytes from `start_` to `end_` have been read, and not yet decoded.
  alignas(8) std::array<std::byte, 4096> buffer_{};
  size_t start_ = 0;
  size_t end_ = 0;

  // A value that does not fit the buffer. It is skipped if there is no memory for it.
  detail::Handle large_;
  uint64_t large_size_ = 0;
  uint64_t large_missing_ = 0;
};

}  // namespace daglane::stream
