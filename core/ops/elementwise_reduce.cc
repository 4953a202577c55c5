#include "core/ops/elementwise_reduce.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "core/base/cpu_dispatch.h"
#include "core/value/element_types.h"

namespace daglane {
namespace {

// Small enough that the running result stays in the nearest cache.
constexpr size_t kBlockBytes = 4096;

template <class In, class Out, class Map>
void MapAll(const void* in, size_t count, void* out, Map map) {
  Vectorised([=] {
    std::transform(static_cast<const In*>(in), static_cast<const In*>(in) + count,
                   static_cast<Out*>(out), map);
  });
}

// These four give what SmallFloat does, without its branches.

float FromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t ToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (std::isnan(value) ? bits | 0x7FFF'0000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

float FromFloat16(uint16_t bits) {
  const int32_t magnitude = bits & 0x7FFF;
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t rebiased = (magnitude << 13) + (magnitude >= 0x7C00 ? 224 << 23 : 112 << 23);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : rebiased) |
                              ((bits & 0x8000U) << 16));
}

uint16_t ToFloat16(float value) {
  const float size = std::fabs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  // Between a half and one, a float's steps are those of a subnormal float16.
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal =
      std::min((bits - (112U << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13, 0x7C00U);
  const uint32_t finite = size < 0x1p-14F ? subnormal : normal;
  return (std::isnan(value) ? 0x7FFF : finite) | ((std::bit_cast<uint32_t>(value) >> 16) & 0x8000);
}

void Widen(DType dtype, const void* in, size_t count, void* out) {
  if (dtype == DType::kFloat16)
    return MapAll<uint16_t, float>(in, count, out, [](uint16_t x) { return FromFloat16(x); });
  if (dtype == DType::kBFloat16)
    return MapAll<uint16_t, float>(in, count, out, [](uint16_t x) { return FromBFloat16(x); });
  VisitDType(dtype, [&]<class T>(T) {
    if constexpr (std::is_class_v<T> && sizeof(T) == 1)
      MapAll<T, float>(in, count, out, [](T x) { return static_cast<float>(x); });
  });
}

void Narrow(DType dtype, const void* in, size_t count, void* out) {
  if (dtype == DType::kFloat16)
    return MapAll<float, uint16_t>(in, count, out, [](float x) { return ToFloat16(x); });
  if (dtype == DType::kBFloat16)
    return MapAll<float, uint16_t>(in, count, out, [](float x) { return ToBFloat16(x); });
  VisitDType(dtype, [&]<class T>(T) {
    if constexpr (std::is_class_v<T> && sizeof(T) == 1)
      MapAll<float, T>(in, count, out, [](float x) { return T(x); });
  });
}

// Integers wrap, so they are added and multiplied without a sign.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>,
                                      std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

template <class T>
void CombineTwo(Reduction reduce, const T* a, const T* b, size_t count, T* out) {
  auto zip = [=](auto combine) {
    Vectorised([=] {
      std::transform(a, a + count, b, out, [=](T x, T y) { return static_cast<T>(combine(x, y)); });
    });
  };
  using A = Arithmetic<T>;
  if (reduce == Reduction::kSum || reduce == Reduction::kMean)
    zip([](T x, T y) { return static_cast<A>(x) + static_cast<A>(y); });
  if (reduce == Reduction::kMul)
    zip([](T x, T y) { return static_cast<A>(x) * static_cast<A>(y); });
  if constexpr (std::is_integral_v<T>) {
    if (reduce == Reduction::kAnd) zip(std::bit_and());
    if (reduce == Reduction::kOr) zip(std::bit_or());
    if (reduce == Reduction::kXor) zip(std::bit_xor());
  } else if constexpr (std::is_same_v<T, float>) {
    // These stand for bools.
    if (reduce == Reduction::kXor) zip(std::not_equal_to());
  }
  if constexpr (!kIsComplex<T>) {
    // As in NumPy, a NaN wins.
    if (reduce == Reduction::kMin) zip([](T x, T y) { return y < x || std::isnan(y) ? y : x; });
    if (reduce == Reduction::kMax) zip([](T x, T y) { return y > x || std::isnan(y) ? y : x; });
  }
}

template <class T>
void Rescale(const Combination& how, const T* in, size_t count, T* out) {
  if constexpr (std::is_integral_v<T>) {
    const auto scale = static_cast<Arithmetic<T>>(static_cast<int64_t>(how.scale));
    MapAll<T, T>(in, count, out,
                 [=](T x) { return static_cast<T>(static_cast<Arithmetic<T>>(x) * scale); });
  } else {
    using Real = decltype(std::real(T()));
    MapAll<T, T>(in, count, out,
                 [divisor = static_cast<Real>(how.divisor),
                  scale = static_cast<Real>(how.scale)](T x) { return x / divisor * scale; });
  }
}

template <class T>
void CombineAs(const Combination& how, std::span<const std::byte* const> inputs, size_t count,
               std::byte* out) {
  constexpr size_t kBlock = kBlockBytes / sizeof(T);
  const bool narrow = SizeOf(how.elements) != sizeof(T);
  const bool widens = narrow && !how.wide_inputs;
  const bool narrows = narrow && !how.wide_output;
  const bool rescales = how.divisor != 1 || how.scale != 1;
  alignas(64) std::array<std::byte, 2 * kBlockBytes> memory;  // NOLINT(*-member-init)
  T* const running = reinterpret_cast<T*>(memory.data());
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t length = std::min(kBlock, count - start);
    auto load = [&](size_t i, T* room) {
      if (!widens) return reinterpret_cast<const T*>(inputs[i]) + start;
      Widen(how.elements, inputs[i] + (start * SizeOf(how.elements)), length, room);
      return static_cast<const T*>(room);
    };
    // Only the last step writes the output, which may be an input.
    T* const last = narrows ? running : reinterpret_cast<T*>(out) + start;
    const T* so_far = load(0, running);
    for (size_t i = 1; i < inputs.size(); ++i) {
      T* const next = i + 1 == inputs.size() ? last : running;
      CombineTwo(how.reduce, so_far, load(i, running + kBlock), length, next);
      so_far = next;
    }
    if (rescales) Rescale(how, std::exchange(so_far, last), length, last);
    if (narrows) {
      Narrow(how.elements, so_far, length, out + (start * SizeOf(how.elements)));
    } else if (so_far != last) {
      std::copy_n(so_far, length, last);
    }
  }
}

}  // namespace

DType WideType(DType dtype) {
  const bool narrow = CategoryOf(dtype) == Category::kFloat && SizeOf(dtype) < 4;
  return narrow || dtype == DType::kBool ? DType::kFloat32 : dtype;
}

void Combine(const Combination& how, std::span<const std::byte* const> inputs, size_t count,
             std::byte* out) {
  Combination wide = how;
  if (how.elements == DType::kBool && how.reduce != Reduction::kXor) {
    const bool any = how.reduce == Reduction::kSum || how.reduce == Reduction::kOr ||
                     how.reduce == Reduction::kMax;
    wide.reduce = any ? Reduction::kMax : Reduction::kMin;
  }
  VisitDType(WideType(how.elements), [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T> || kIsComplex<T>) CombineAs<T>(wide, inputs, count, out);
  });
}

}  // namespace daglane
