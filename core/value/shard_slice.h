// The part of a tensor that one actor of a mesh holds.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/value/value_type.h"

namespace daglane {

// One of the equal blocks of a tensor along a dimension.
struct Cut {
  template <class Message>
  static Cut From(const Message& message) {
    return {message.dim(), message.index(), message.count()};
  }

  int dim;
  int index;
  int count;
};

// What is left of a row-major tensor after some cuts, each of which cuts what the last has left.
class Region {
 public:
  static absl::StatusOr<Region> Of(DType dtype, Dims whole, std::span<const Cut> cuts);

  const Shape& shape() const { return shape_; }

  // Has `read` fill each unbroken run of `out` from an offset into the whole tensor's bytes.
  using Reader = absl::FunctionRef<absl::Status(size_t offset, std::byte* out, size_t bytes)>;
  absl::Status Gather(Reader read, const Tensor& out) const;

  // The same from a contiguous tensor in host memory.
  void Copy(const Tensor& whole, const Tensor& out) const;

 private:
  Region(DType dtype, Dims whole)
      : dtype_(dtype), whole_(whole.begin(), whole.end()), origin_(whole.size()), shape_(whole_) {}

  DType dtype_;
  Shape whole_;
  Shape origin_;
  Shape shape_;
};

// A copy of that region of a contiguous tensor in host memory, or with no cuts, the tensor itself.
absl::StatusOr<Tensor> CutTensor(Tensor whole, std::span<const Cut> cuts);

}  // namespace daglane
