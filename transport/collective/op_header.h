// What a rank tells the others of the collective that it is about to run, so that all can check
// that they agree before any data moves. A small input comes along, which saves a round.
#pragma once

#include <string>

#include "core/ops/collective_spec.h"
#include "transport/collective/peer_channels.h"

namespace daglane::group {

class OpHeader {
 public:
  // Requires that the collective can take `in`.
  static Value Make(const Collective& collective, const Tensor& in, bool offers_gpu);

  // `message` must outlive it.
  explicit OpHeader(const Value& message) : message_(message) {}

  bool IsWellFormed() const;

  // The rest require that.
  bool Matches(const OpHeader& other) const;
  // "all_reduce (sum) of float32[2]".
  std::string ToString() const;
  bool offers_gpu() const { return head().offers_gpu != 0; }
  // The input's elements, or null if they did not come.
  std::byte* elements() const;

 private:
  struct Terms {
    bool operator==(const Terms&) const = default;

    double scale;
    // A hash of the root or the pairs.
    uint32_t route;
    CollectiveOp op;
    Reduction reduce;
    DType dtype;
    uint8_t rank;
    uint8_t split_dim;
    uint8_t join_dim;
  };

  // The shape follows, and then perhaps the elements.
  struct Head {
    Terms terms;
    uint32_t offers_gpu;
    uint32_t has_elements;
  };

  const Head& head() const { return *reinterpret_cast<const Head*>(BytesOf(message_)); }
  Dims shape() const {
    return std::span(reinterpret_cast<const int64_t*>(&head() + 1), head().terms.rank);
  }

  const Value& message_;
};

}  // namespace daglane::group
