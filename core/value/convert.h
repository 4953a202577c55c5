// Making tensors from numbers, and from tensors of other types.
#pragma once

#include <daglane/tensor.h>

#include <optional>

#include "absl/status/statusor.h"

namespace daglane {

// Writes the elements of the contiguous `from`, converted, over those of `to`, which has as many.
void ConvertInto(const Tensor& from, const Tensor& to);

// `tensor` itself if it is of `dtype` already, else a converted copy.
Tensor Convert(Tensor tensor, DType dtype);

// A tensor from a number, or from lists of them nested evenly. The strings "NaN", "Infinity" and
// "-Infinity" count as floats. A number that `dtype` cannot hold is refused; floats are rounded.
// With no dtype, the narrowest of bool, int64 and float64 that suits is used.
absl::StatusOr<Tensor> TensorFromNumbers(const Value& numbers, std::optional<DType> dtype);

// The element of a tensor that it made from one number, with no dtype.
inline Value PlainNumber(const Tensor& scalar) {
  if (scalar.dtype() == DType::kBool) return scalar.data<bool>()[0];
  if (scalar.dtype() == DType::kInt64) return scalar.data<int64_t>()[0];
  return scalar.data<double>()[0];
}

}  // namespace daglane
