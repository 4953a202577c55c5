// What `reduce` and `accumulate` fold with.
//
//   value --Lift--> update --Reduce, on any node--> update --Accumulate--> state --Finish--> output
//
// Reduce must be associative, and commutative across ranks; of one actor's updates, the older is on
// the left. It must also be invisible: accumulating two updates in turn gives the state that
// accumulating their reduction does. Any of these may throw, which fails that execution alone and
// leaves the state as it was. So keep all state in the values.
#pragma once

#include <daglane/tensor.h>

namespace daglane {

// NOLINTBEGIN(performance-unnecessary-value-param): an override may reuse its arguments' memory.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // `rank` is the value's position among the task's arguments.
  virtual Value Lift(int64_t /*rank*/, Value value) { return value; }
  virtual Value Reduce(Value left, Value right) = 0;

  // These three run at the root alone.
  virtual Value Initial() { return {}; }
  virtual Value Accumulate(Value state, Value update) {
    return state.is_null() ? update : Reduce(std::move(state), std::move(update));
  }
  virtual Value Finish(Value state) { return state; }
};
// NOLINTEND(performance-unnecessary-value-param)

// FNV-1a, so that it is the same in every build and process.
constexpr uint64_t ReducerHash(std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  return hash;
}

}  // namespace daglane
