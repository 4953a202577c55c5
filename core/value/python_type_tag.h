// What Python knows of a value beyond its kind. The runtime carries it along, and only Python acts
// on it: to C++ a tuple is a list, and a PyTorch tensor is a tensor.
#pragma once

#include <daglane/value.h>

namespace daglane {

// The numbers are those of v1.Value.Flavor.
enum class Flavor : uint8_t {
  kPlain,
  kTuple,
  // A list of a pickle's bytes, and then the arrays that it leaves out.
  kPickled,
  kNumpyScalar,
  kTorch,
  kTorchWithGradient,
};

inline Flavor FlavorOf(const Value& value) { return static_cast<Flavor>(value.raw().flavor); }

inline bool IsTorch(Flavor flavor) {
  return flavor == Flavor::kTorch || flavor == Flavor::kTorchWithGradient;
}

inline Value WithFlavor(Value value, Flavor flavor) {
  value.mutable_raw()->flavor = static_cast<uint8_t>(flavor);
  return value;
}

}  // namespace daglane
