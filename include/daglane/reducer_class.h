// A library's reducers as the C ABI has them. Use it through <daglane/actor.h>.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/catching.h>
#include <daglane/reducer.h>

#include <type_traits>
#include <utility>

namespace daglane::detail {

// Hidden, so that each library has a list of its own.
[[gnu::visibility("hidden")]] inline const daglane_reducer_class* first_reducer_class = nullptr;

template <class Class>
class ReducerClass {
 public:
  explicit ReducerClass(const char* name) noexcept
      : class_{DAGLANE_ABI_VERSION,
               name,
               &Construct,
               &Destroy,
               &Invoke,
               std::exchange(first_reducer_class, &class_)} {}
  ReducerClass(const ReducerClass&) = delete;
  ReducerClass& operator=(const ReducerClass&) = delete;

 private:
  static daglane_value Construct(const daglane_value* raw_params, void** self) noexcept {
    return Catching([&] {
      const Value& params = *reinterpret_cast<const Value*>(raw_params);
      if constexpr (std::is_constructible_v<Class, const Value&>) {
        *self = new Class(params);
      } else if (params.is_null()) {
        *self = new Class();
      } else {
        throw Error(ErrorCode::kInvalidArgument, "it takes no params");
      }
      return Value();
    });
  }

  static void Destroy(void* self) noexcept { delete static_cast<Class*>(self); }

  static daglane_value Invoke(void* self, uint32_t method, daglane_value* args) noexcept {
    return Catching([&] {
      Reducer& reducer = *static_cast<Class*>(self);
      auto take = [&](int index) { return std::move(reinterpret_cast<Value*>(args)[index]); };
      switch (method) {
        case DAGLANE_REDUCER_LIFT:
          return reducer.Lift(take(0).AsInt(), take(1));
        case DAGLANE_REDUCER_REDUCE:
          return reducer.Reduce(take(0), take(1));
        case DAGLANE_REDUCER_INITIAL:
          return reducer.Initial();
        case DAGLANE_REDUCER_ACCUMULATE:
          return reducer.Accumulate(take(0), take(1));
        default:
          return reducer.Finish(take(0));
      }
    });
  }

  daglane_reducer_class class_;
};

}  // namespace daglane::detail

// Weak, since each source file of a library defines it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" [[gnu::weak]] const daglane_reducer_class* daglane_reducer_classes() {
  return daglane::detail::first_reducer_class;
}
