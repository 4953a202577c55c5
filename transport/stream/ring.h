// A connection on one node: a file of shared memory with a ring of bytes for each direction.
#pragma once

#include "transport/stream/byte_stream.h"

namespace daglane::stream {

// Both rings fit in a core's cache, and each holds a thousand small calls.
inline constexpr size_t kRingBytes = size_t{128} << 10;

// The daemon's hold on the file, with which it tells both ends what has become of the connection.
// A caller that has heard of a death in any way therefore finds the connection ended.
class RingFile {
 public:
  enum class State : uint32_t { kOpen, kDraining, kEnded };

  static absl::StatusOr<RingFile> Create();

  // Call it once.
  UniqueFd TakeFile() { return std::move(file_); }

  // Ring the ends' doorbells afterwards.
  void SetState(State state) const;

 private:
  RingFile(UniqueFd file, Mapping header) : file_(std::move(file)), header_(std::move(header)) {}

  UniqueFd file_;
  Mapping header_;
};

absl::StatusOr<std::unique_ptr<ByteStream>> OpenRings(const UniqueFd& file, Side side,
                                                      std::shared_ptr<Doorbell> peer);

}  // namespace daglane::stream
