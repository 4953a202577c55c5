// What is known of a value's type: all of it at run time, and perhaps part of it at compile time.
#pragma once

#include <daglane/tensor.h>

#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"

namespace daglane {

// A dimension whose size varies or is not known.
inline constexpr int64_t kAnySize = -1;

using Shape = absl::InlinedVector<int64_t, 8>;

// With neither a dtype nor a shape, the value may be of any kind.
struct ValueType {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  // A plain bool, integer or float. Like a Python number in NumPy, it adopts the precision of the
  // tensor that it meets.
  bool plain = false;

  // Knows nothing of a value that is not a tensor or a number.
  static ValueType Of(const Value& value);

  // Whether the tensor `value` is of this type.
  bool Admits(const Value& value) const;

  // The size of the elements, if the type is complete.
  std::optional<size_t> Bytes() const;

  // "float32[-1, 64]", or the part that is known.
  std::string ToString() const;
};

std::string FormatShape(Dims shape);

// "a string", "a tensor float32[2, 3]".
std::string DescribeValue(const Value& value);

}  // namespace daglane
