// What Python knows of a value beyond its kind. The runtime carries it along, and only Python acts
// on it: to C++ a tuple is a list, and a PyTorch tensor is a tensor.
#pragma once

#include <daglane/value.h>

namespace daglane {

// The numbers are those of v1.Value.Flavor, which lacks those from kPackedList on.
enum class PythonType : uint8_t {
  kPlain,
  kTuple,
  // A list of a pickle's bytes, and then the arrays and definitions that it leaves out.
  kPickled,
  kNumpyScalar,
  kTorch,
  kTorchWithGradient,
  // Bytes that stand for a list or a map; see packed_list.h.
  kPackedList,
  // Only within a channel; see ticketed_value.h.
  kTicket,
  // These two are nulls, and C++ knows the first too; see skipped_value.h.
  kSkipped,
  kExhausted,
};

inline PythonType PythonTypeOf(const Value& value) {
  return static_cast<PythonType>(value.raw().flavor);
}

inline bool IsTorch(PythonType python_type) {
  return python_type == PythonType::kTorch || python_type == PythonType::kTorchWithGradient;
}

inline Value WithPythonType(Value value, PythonType python_type) {
  value.mutable_raw()->flavor = static_cast<uint8_t>(python_type);
  return value;
}

}  // namespace daglane
