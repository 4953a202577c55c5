// What stands for the result of a task that did not run and did not fail.
#pragma once

#include <daglane/tensor.h>

#include <optional>

#include "core/value/python_type_tag.h"

namespace daglane {

static_assert(static_cast<uint8_t>(PythonType::kSkipped) == DAGLANE_SKIPPED);

// What a generator gives once it has no more items. It is skipped too, but `coalesce` does not
// replace it, so it reaches the feeder, which ends the request.
inline Value Exhausted() { return WithPythonType({}, PythonType::kExhausted); }
inline bool IsExhausted(const Value& value) {
  return PythonTypeOf(value) == PythonType::kExhausted;
}

// Whether a task that is given this value gives it on, in place of running.
inline bool IsPassedOn(const Value& value) {
  return value.kind() == Value::Kind::kError || value.is_skipped();
}

// Of two values, the one that is passed on: an error wins over an exhaustion, that over a skip, and
// otherwise the first.
inline Value Prevailing(const Value& first, const Value& second) {
  auto weight = [](const Value& value) {
    return value.kind() == Value::Kind::kError ? 3
           : IsExhausted(value)                ? 2
           : value.is_skipped()                ? 1
                                               : 0;
  };
  return weight(second) > weight(first) ? second : first;
}

// The meaning of a bool, or of a tensor in host memory that holds one bool. Nothing for any other.
inline std::optional<bool> TruthOf(const Value& value) {
  if (value.kind() == Value::Kind::kBool) return value.AsBool();
  const daglane_value& raw = value.raw();
  if (!value.is_tensor() || static_cast<DType>(raw.dtype) != DType::kBool || raw.word != 1)
    return std::nullopt;
  return *static_cast<const uint8_t*>(raw.data) != 0;
}

}  // namespace daglane
