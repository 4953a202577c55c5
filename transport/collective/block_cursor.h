// Walks the bytes of one of a tensor's Blocks as if they were contiguous.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/ops/collective_spec.h"

namespace daglane::group {

class BlockCursor {
 public:
  explicit BlockCursor(std::byte* contiguous) : BlockCursor(contiguous, kEndless, 0, 0) {}

  // At `offset` in that block of the tensor whose elements are at `base`. Requires that it is not
  // empty.
  BlockCursor(std::byte* base, const Blocks& blocks, size_t block, size_t offset)
      : run_start_(base + (block * blocks.run) + (offset / blocks.run * blocks.pitch)),
        run_(blocks.run),
        pitch_(blocks.pitch),
        in_run_(offset % blocks.run) {}

  // Null unless that many bytes follow without a gap.
  std::byte* Contiguous(size_t bytes) const {
    return bytes <= run_ - in_run_ ? run_start_ + in_run_ : nullptr;
  }

  // The two must be apart, or the same.
  friend void Copy(BlockCursor from, BlockCursor to, size_t bytes) {
    while (bytes != 0) {
      const size_t step = std::min({bytes, from.run_ - from.in_run_, to.run_ - to.in_run_});
      const std::byte* source = from.Advance(step);
      if (std::byte* target = to.Advance(step); target != source) std::memcpy(target, source, step);
      bytes -= step;
    }
  }

 private:
  static constexpr Blocks kEndless{1, std::numeric_limits<size_t>::max(), 0};

  // Returns where it was.
  std::byte* Advance(size_t bytes) {
    std::byte* was = run_start_ + in_run_;
    in_run_ += bytes;
    if (in_run_ == run_) {
      run_start_ += pitch_;
      in_run_ = 0;
    }
    return was;
  }

  std::byte* run_start_;
  size_t run_;
  size_t pitch_;
  size_t in_run_;
};

}  // namespace daglane::group
