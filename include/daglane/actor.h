// Writing actors in C++.
//
//   struct Scale {
//     explicit Scale(const daglane::Value& init) : gain(init["gain"].AsFloat()) {}
//     double Run(double x) const { return gain * x; }
//     double gain;
//   };
//   DAGLANE_ACTOR(Scale, Run);
//
// Build it as a shared library, linked against nothing, and name it in a graph as
// "libscale.so:Scale".
//
// The constructor takes the graph's `init`, or nothing. A method's parameters are an optional
// Context&, then its arguments, then an optional Keywords. An argument or result may be a Value,
// Tensor, bool, number, string, string_view, trivially copyable struct, or a vector of those. A
// method may also return nothing, or a tuple for `num_returns`. An exception fails that call alone.
//
// The constructor, the methods and the destructor all run on one thread. With a `max_concurrency`
// above 1, the methods run on others.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/catching.h>
#include <daglane/group.h>
#include <daglane/reducer_class.h>
#include <daglane/request.h>
#include <daglane/tensor.h>

#include <tuple>
#include <type_traits>
#include <vector>

// What a cudaStream_t points to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace daglane {

// Valid until the method returns.
class Context {
 public:
  explicit Context(const daglane_call& call) : call_(call) {}

  // Counts the graph's executions from 0. It is -1 in an ordinary call.
  int64_t execution() const { return call_.execution; }

  // A tensor to fill and return, as result number `result`. Where possible it lies in the outgoing
  // channel, so that it reaches its readers with no copy. Write nothing to it after returning.
  Tensor BorrowOutput(DType dtype, Dims shape, uint32_t result = 0) const {
    return detail::Checked(call_.borrow(&call_, result, static_cast<uint8_t>(dtype), shape.data(),
                                        shape.size()))
        .AsTensor();
  }

  // Throws in a batched method, which uses `requests`.
  Request request() const {
    if (call_.batch_size == 0) return Request(*call_.requests[0]);
    throw Error(ErrorCode::kInvalidArgument,
                "a batched method has several requests; use requests()");
  }
  // One for each item of the batch, or else just one.
  std::vector<Request> requests() const {
    std::vector<Request> all;
    for (uint32_t i = 0; i < std::max(call_.batch_size, 1U); ++i)
      all.emplace_back(*call_.requests[i]);
    return all;
  }

  // Makes the promise's value the result, in place of what the method returns. Until then the call
  // counts towards the actor's `max_concurrency`.
  Promise Defer() const { return Promise(call_.defer(&call_)); }

  // Throws unless the task names a group.
  Group group() const {
    if (call_.group != nullptr) return Group(call_);
    throw Error(ErrorCode::kInvalidArgument, "this call is in no group; give its task a 'group'");
  }

  bool has_gpu() const { return call_.gpu != nullptr; }

  // The rest throw unless the actor has a GPU. If it has several, they use the first.

  // Arguments on the GPU are ready in this stream's order, and results must be. So work that the
  // method puts on it needs no synchronisation, and may still be running after it returns.
  CUstream_st* stream() const { return static_cast<CUstream_st*>(gpu().stream); }

  // Like BorrowOutput, on the GPU.
  Tensor BorrowGpuOutput(DType dtype, Dims shape, uint32_t result = 0) const {
    return detail::Checked(gpu().borrow(&call_, result, static_cast<uint8_t>(dtype), shape.data(),
                                        shape.size()))
        .AsTensor();
  }

  // A result in the actor's own GPU memory. It is copied in the stream's order, before the work of
  // any later method.
  Tensor GpuView(const void* address, DType dtype, Dims shape) const {
    gpu();
    Tensor view = Tensor::View(address, dtype, shape);
    view.mutable_raw()->residence = DAGLANE_ON_GPU;
    return view;
  }

  // Both take a tensor from either place. CopyToCpu waits for the stream if it must.
  Tensor CopyToGpu(const Tensor& tensor) const { return Copy(tensor, /*to_gpu=*/1); }
  Tensor CopyToCpu(const Tensor& tensor) const { return Copy(tensor, /*to_gpu=*/0); }

 private:
  const daglane_gpu& gpu() const {
    if (has_gpu()) return *call_.gpu;
    throw Error(ErrorCode::kInvalidArgument, "the actor has no GPU; give it num_gpus");
  }

  Tensor Copy(const Tensor& tensor, uint32_t to_gpu) const {
    return detail::Checked(gpu().copy(&call_, &tensor.raw(), to_gpu)).AsTensor();
  }

  const daglane_call& call_;
};

// A call's keyword arguments. Valid until the method returns.
class Keywords {
 public:
  explicit Keywords(const daglane_call& call) : call_(call) {}

  size_t size() const { return call_.num_keywords; }
  std::string_view KeyAt(size_t index) const {
    return reinterpret_cast<const Value*>(call_.keywords)[index].AsString();
  }

  // Null if it was not given.
  const Value* Find(std::string_view key) const {
    for (size_t i = 0; i < size(); ++i) {
      if (KeyAt(i) == key)
        return reinterpret_cast<const Value*>(call_.args) + call_.num_positional + i;
    }
    return nullptr;
  }

  const Value& operator[](std::string_view key) const {
    if (const Value* found = Find(key)) return *found;
    throw Error(ErrorCode::kInvalidArgument, "the keyword '" + std::string(key) + "' is missing");
  }

 private:
  const daglane_call& call_;
};

namespace detail {

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;

// A string_view refers to `value`, which is left as it is. A Value or Tensor is moved from it.
template <class T>
T FromValue(Value& value) {
  if constexpr (std::is_same_v<T, Value>) {
    return std::move(value);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return std::move(value).AsTensor();
  } else if constexpr (std::is_same_v<T, bool>) {
    return value.AsBool();
  } else if constexpr (std::is_integral_v<T>) {
    if (std::in_range<T>(value.AsInt())) return static_cast<T>(value.AsInt());
    throw Error(ErrorCode::kInvalidArgument, std::to_string(value.AsInt()) + " does not fit in " +
                                                 std::string(Name(DTypeOf<T>())));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value.AsFloat());
  } else if constexpr (PlainStruct<T>) {
    return value.AsStruct<T>();
  } else if constexpr (kIsVector<T>) {
    T items;
    for (Value item : value.AsList()) items.push_back(FromValue<typename T::value_type>(item));
    return items;
  } else {
    static_assert(std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>,
                  "a method cannot take this type; see <daglane/actor.h>");
    return T(value.AsString());
  }
}

template <class T>
Value ToValue(T result) {  // NOLINT(performance-unnecessary-value-param): a Tensor is moved from.
  if constexpr (std::is_constructible_v<Value, T>) {
    return Value(std::move(result));
  } else if constexpr (PlainStruct<T>) {
    return Value::Struct(result);
  } else if constexpr (kIsVector<T>) {
    return Value::Container(Value::Kind::kList, result.size(), [&](size_t i) {
      return ToValue<typename T::value_type>(std::move(result[i]));
    });
  } else {
    auto items =
        std::apply([](auto&... item) { return std::array{ToValue(std::move(item))...}; }, result);
    return Value::Container(Value::Kind::kList, items.size(),
                            [&](size_t i) { return std::move(items[i]); });
  }
}

template <class Param>
Param MakeParameter(const daglane_call& call, [[maybe_unused]] size_t& next_position) {
  if constexpr (std::is_same_v<Param, Context> || std::is_same_v<Param, Keywords>) {
    return Param(call);
  } else {
    const size_t position = next_position++;
    try {
      return FromValue<Param>(reinterpret_cast<Value*>(call.args)[position]);
    } catch (const Error& wrong) {
      throw Error(wrong.code(), "args[" + std::to_string(position) + "]: " + wrong.what());
    }
  }
}

template <class Result, class... Params>
struct Signature {
  template <class T>
  static constexpr uint32_t kCount = (0U + ... + std::is_same_v<std::decay_t<Params>, T>);
  static constexpr uint32_t kPositional = sizeof...(Params) - kCount<Context> - kCount<Keywords>;

  template <class Class, auto kMethod>
  static daglane_value Invoke(void* self, const daglane_call* call) noexcept {
    return Catching([&] { return Call<kMethod>(*static_cast<Class*>(self), *call); });
  }

  template <auto kMethod, class Class>
  static Value Call(Class& self, [[maybe_unused]] const daglane_call& call) {
    [[maybe_unused]] size_t next = 0;
    // Braces evaluate from left to right.
    std::tuple<std::decay_t<Params>...> params{MakeParameter<std::decay_t<Params>>(call, next)...};
    auto invoke = [&](std::decay_t<Params>&... param) -> Result {
      return (self.*kMethod)(std::forward<Params>(param)...);
    };
    if constexpr (std::is_void_v<Result>) {
      std::apply(invoke, params);
      return {};
    } else {
      return ToValue<std::decay_t<Result>>(std::apply(invoke, params));
    }
  }
};

template <class Result, class Class, class... Params>
Signature<Result, Params...> SignatureOf(Result (Class::*)(Params...));
template <class Result, class Class, class... Params>
Signature<Result, Params...> SignatureOf(Result (Class::*)(Params...) const);

template <class Class, auto kMethod>
constexpr daglane_method DescribeMethod(const char* name) {
  using Parts = decltype(SignatureOf(kMethod));
  return {name, Parts::kPositional, Parts::template kCount<Keywords>,
          &Parts::template Invoke<Class, kMethod>};
}

// Hidden, so that each library has a list of its own.
[[gnu::visibility("hidden")]] inline const daglane_actor_class* first_actor_class = nullptr;

template <class Class, size_t kNumMethods>
class ActorClass {
 public:
  ActorClass(const char* name, const std::array<daglane_method, kNumMethods>& methods) noexcept
      : methods_(methods),
        class_{DAGLANE_ABI_VERSION,
               kNumMethods,
               name,
               methods_.data(),
               &Construct,
               &Destroy,
               std::exchange(first_actor_class, &class_)} {}
  ActorClass(const ActorClass&) = delete;
  ActorClass& operator=(const ActorClass&) = delete;

 private:
  static daglane_value Construct(const daglane_value* raw_init, void** self) noexcept {
    return Catching([&] {
      const Value& init = *reinterpret_cast<const Value*>(raw_init);
      // Without the second test, `init` would become the first member of an aggregate.
      if constexpr (std::is_constructible_v<Class, const Value&> && !std::is_aggregate_v<Class>) {
        *self = new Class(init);
      } else if (init.is_null()) {
        *self = new Class();
      } else {
        throw Error(ErrorCode::kInvalidArgument,
                    "'init' is given, but no constructor takes a Value");
      }
      return Value();
    });
  }

  static void Destroy(void* self) noexcept { delete static_cast<Class*>(self); }

  std::array<daglane_method, kNumMethods> methods_;
  daglane_actor_class class_;
};

template <class Class, class... Methods>
ActorClass<Class, sizeof...(Methods)> RegisterActor(const char* name, Methods... methods) noexcept {
  return {name, {methods...}};
}

}  // namespace detail
}  // namespace daglane

// Weak, since each source file of a library defines it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" [[gnu::weak]] const daglane_actor_class* daglane_actor_classes() {
  return daglane::detail::first_actor_class;
}

// DAGLANE_ACTOR(Class, Method, ...), at namespace scope, makes a class and up to 64 of its methods
// available to graphs, under the names written here.
#define DAGLANE_ACTOR(Class, ...)                                                               \
  static const auto DAGLANE_DETAIL_NAME(__COUNTER__) = ::daglane::detail::RegisterActor<Class>( \
      #Class __VA_OPT__(DAGLANE_DETAIL_RESCAN(DAGLANE_DETAIL_METHODS(Class, __VA_ARGS__))))

// DAGLANE_REDUCER(Class, "name"), at namespace scope, lets this library's actors fold with a
// subclass of daglane::Reducer. Its constructor takes the graph's `params`, or nothing, and may
// throw.
#define DAGLANE_REDUCER(Class, name) \
  static const ::daglane::detail::ReducerClass<Class> DAGLANE_DETAIL_NAME(__COUNTER__)(name)

#define DAGLANE_DETAIL_NAME(n) DAGLANE_DETAIL_PASTE(n)
#define DAGLANE_DETAIL_PASTE(n) daglane_actor_##n

// A macro cannot call itself, so this one leaves its next call for a later scan to complete.
#define DAGLANE_DETAIL_METHODS(Class, Method, ...)                    \
  , ::daglane::detail::DescribeMethod<Class, &Class::Method>(#Method) \
        __VA_OPT__(DAGLANE_DETAIL_AGAIN DAGLANE_DETAIL_PARENS(Class, __VA_ARGS__))
#define DAGLANE_DETAIL_AGAIN() DAGLANE_DETAIL_METHODS
#define DAGLANE_DETAIL_PARENS ()
#define DAGLANE_DETAIL_RESCAN(...) \
  DAGLANE_DETAIL_X16(DAGLANE_DETAIL_X16(DAGLANE_DETAIL_X16(DAGLANE_DETAIL_X16(__VA_ARGS__))))
#define DAGLANE_DETAIL_X16(...) \
  DAGLANE_DETAIL_X4(DAGLANE_DETAIL_X4(DAGLANE_DETAIL_X4(DAGLANE_DETAIL_X4(__VA_ARGS__))))
#define DAGLANE_DETAIL_X4(...) \
  DAGLANE_DETAIL_X1(DAGLANE_DETAIL_X1(DAGLANE_DETAIL_X1(DAGLANE_DETAIL_X1(__VA_ARGS__))))
#define DAGLANE_DETAIL_X1(...) __VA_ARGS__
