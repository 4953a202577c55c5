// A reducer whose code is on the far side of the C ABI, or in another language.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/reducer.h>

#include <array>
#include <span>

namespace daglane::worker {

class ForeignReducer : public Reducer {
 public:
  Value Lift(int64_t rank, Value value) final {
    return Call(DAGLANE_REDUCER_LIFT, rank, std::move(value));
  }
  Value Reduce(Value left, Value right) final {
    return Call(DAGLANE_REDUCER_REDUCE, std::move(left), std::move(right));
  }
  Value Initial() final { return Call(DAGLANE_REDUCER_INITIAL); }
  Value Accumulate(Value state, Value update) final {
    return Call(DAGLANE_REDUCER_ACCUMULATE, std::move(state), std::move(update));
  }
  Value Finish(Value state) final { return Call(DAGLANE_REDUCER_FINISH, std::move(state)); }

 private:
  // Returns the result or an error value, and may move from `args`.
  virtual Value Invoke(uint32_t method, std::span<Value> args) = 0;

  template <class... Args>
  Value Call(uint32_t method, Args&&... args) {
    std::array<Value, sizeof...(Args)> values = {Value(std::forward<Args>(args))...};
    return detail::Checked(Invoke(method, values).Detach());
  }
};

}  // namespace daglane::worker
