// Where a tensor's elements are, or were, and finding the tensors inside a value.
#pragma once

#include <daglane/tensor.h>

#include <algorithm>

#include "absl/status/statusor.h"
#include "core/value/python_type_tag.h"

namespace daglane {

// All but kGpu are in host memory.
enum class MemoryLocation : uint8_t {
  kHost,
  kGpu = DAGLANE_ON_GPU,
  // Copied from a GPU in order to be sent. It arrives as kCameFromGpu, which, if it is sent on,
  // arrives as kHost. So a reader learns of its own sender's device, and of no earlier one's.
  kLeavingGpu,
  kCameFromGpu,
  // Only describes a tensor that travels another way; see transport/split_channel.h.
  kApart,
};

inline MemoryLocation LocationOf(const Value& tensor) {
  return static_cast<MemoryLocation>(tensor.raw().residence);
}

inline Value WithLocation(Value tensor, MemoryLocation location) {
  tensor.mutable_raw()->residence = static_cast<uint8_t>(location);
  return tensor;
}

inline bool IsOnGpu(const Value& tensor) { return LocationOf(tensor) == MemoryLocation::kGpu; }

inline bool WasOnGpu(const Value& tensor) {
  return LocationOf(tensor) == MemoryLocation::kLeavingGpu ||
         LocationOf(tensor) == MemoryLocation::kCameFromGpu;
}

// Visits the tensors in order, until `test` is true of one.
template <class Test>
bool AnyTensor(const Value& value, const Test& test) {
  if (value.kind() < Value::Kind::kList) return value.is_tensor() && test(value);
  return std::ranges::any_of(Value::Children(value.raw()),
                             [&](const Value& child) { return AnyTensor(child, test); });
}

// `value` with `replace(tensor)`, which may fail, in the place of each tensor that is `chosen`, in
// order. What holds no such tensor is shared, not copied.
template <class Chosen, class Replace>
absl::StatusOr<Value> ReplaceTensors(Value value, const Chosen& chosen, const Replace& replace) {
  if (!AnyTensor(value, chosen)) return value;
  if (value.is_tensor()) return replace(std::move(value).AsTensor());
  absl::Status status;
  const std::span<const Value> children = Value::Children(value.raw());
  Value rebuilt = Value::Container(value.kind(), children.size(), [&](size_t i) {
    absl::StatusOr<Value> child =
        status.ok() ? ReplaceTensors(children[i], chosen, replace) : status;
    status = child.status();
    return std::move(child).value_or(Value());
  });
  if (!status.ok()) return status;
  return WithPythonType(std::move(rebuilt), PythonTypeOf(value));
}

}  // namespace daglane
