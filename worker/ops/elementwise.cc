#include <algorithm>
#include <functional>

#include "core/base/cpu_dispatch.h"
#include "core/value/element_types.h"
#include "worker/ops/gelu.h"
#include "worker/ops/kernels.h"
#include "worker/ops/loops.h"

namespace daglane::worker {
namespace {

// Computes in `Wide`, for the integers that C++ would otherwise promote to a signed type.
template <class T, class Wide, class Combine>
void Broadcast(Loops loops, const Tensor& left, const Tensor& right, const Tensor& result,
               Combine combine) {
  const Loop inner = loops[0];
  const T* a = ElementsOf<T>(left);
  const T* b = ElementsOf<T>(right);
  auto apply = [&](T x, T y) { return static_cast<T>(combine(Wide{x}, Wide{y})); };
  T* const end = ElementsOf<T>(result) + result.num_elements();
  for (T* out = ElementsOf<T>(result); out != end; out += inner.count) {
    if (inner.a_stride == 0) {
      std::transform(b, b + inner.count, out, [&, x = *a](T y) { return apply(x, y); });
    } else if (inner.b_stride == 0) {
      std::transform(a, a + inner.count, out, [&, y = *b](T x) { return apply(x, y); });
    } else {
      std::transform(a, a + inner.count, b, out, apply);
    }
    for (Loop& loop : std::span(loops).subspan(1)) {
      const int64_t steps = ++loop.position < loop.count ? 1 : 1 - std::exchange(loop.position, 0);
      a += steps * loop.a_stride;
      b += steps * loop.b_stride;
      if (loop.position != 0) break;
    }
  }
}

template <class T, class Wide = T>
void ArithmeticOn(Op op, const Tensor& a, const Tensor& b, const Tensor& out) {
  const Loops loops = PlanLoops(a.shape(), b.shape(), out.shape());
  auto run = [&](auto combine) {
    auto loop = [&] { Broadcast<T, Wide>(loops, a, b, out, combine); };
    if constexpr (std::is_floating_point_v<T>) {
      Vectorised(loop);
    } else {
      loop();
    }
  };
  if (op == Op::kAdd) return run(std::plus());
  if (op == Op::kSub) return run(std::minus());
  run(std::multiplies());
}

}  // namespace

void Arithmetic(Op op, const Tensor& a, const Tensor& b, const Tensor& out) {
  VisitDType(out.dtype(), [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      // In two's complement, unsigned arithmetic gives a signed integer's bits too.
      using Unsigned = std::make_unsigned_t<T>;
      ArithmeticOn<Unsigned, std::common_type_t<Unsigned, unsigned>>(op, a, b, out);
    } else if constexpr (std::is_floating_point_v<T> || kIsComplex<T>) {
      ArithmeticOn<T>(op, a, b, out);
    }
  });
}

void Activation(Op op, const Tensor& x, const Tensor& out) {
  VisitDType(out.dtype(), [&]<class T>(T) {
    auto map = [&](auto function) {
      const std::span<const T> in(ElementsOf<T>(x), x.num_elements());
      Vectorised([&] { std::ranges::transform(in, ElementsOf<T>(out), function); });
    };
    if constexpr (std::is_arithmetic_v<T>) {
      // With the arguments in this order, NaN passes through.
      if (op == Op::kRelu) map([](T value) { return std::max(value, T{0}); });
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (op == Op::kGelu) map([](T value) { return Gelu(value); });
    }
  });
}

}  // namespace daglane::worker
