// A value that some thread will provide, for coroutines on the current loop to await.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "core/async/async.h"

namespace daglane {

// It belongs to the loop on which it was made. Its copies share the value.
template <class T>
class Future {
 public:
  bool ready() const { return state_->value.has_value(); }
  // Requires ready().
  T& value() const { return *state_->value; }

  // Returns false if the deadline comes first.
  Async<bool> Wait(Deadline deadline = kNever) const {
    return state_->set.Until([state = state_] { return state->value.has_value(); }, deadline);
  }

  // A later value replaces an earlier one.
  void Set(T value) const {
    state_->value.emplace(std::move(value));
    state_->set.NotifyAll();
  }

  // A function with which any thread can set the value.
  auto Setter() const {
    return [loop = EventLoop::Current(), future = *this](T value) {
      loop.Post([future, value = std::move(value)]() mutable { future.Set(std::move(value)); });
    };
  }

 private:
  struct State {
    std::optional<T> value;
    AsyncCondition set;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace daglane
