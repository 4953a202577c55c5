// An item of a stream is the outputs of one step, as one value.
#pragma once

#include <daglane/value.h>

#include <span>
#include <vector>

namespace daglane::client {

// Moves from the outputs. It may throw std::bad_alloc.
inline Value ItemOf(std::span<Value> outputs) {
  if (outputs.size() == 1) return std::move(outputs[0]);
  return Value::Container(Value::Kind::kList, outputs.size(),
                          [&](size_t i) { return std::move(outputs[i]); });
}

// An error in place of the item stands for each of its outputs.
inline std::vector<Value> OutputsOf(const Value& item, size_t num_outputs) {
  std::vector<Value> outputs(num_outputs, item);
  if (num_outputs != 1 && item.kind() == Value::Kind::kList && item.size() == num_outputs)
    std::ranges::copy(item.AsList(), outputs.begin());
  return outputs;
}

}  // namespace daglane::client
