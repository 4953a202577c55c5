// Tensor elements as C++ types, for code that works on every dtype.
#pragma once

#include <daglane/dtype.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace daglane {

// A binary float narrower than `float`. Without kHasInfinity, the top exponent holds ordinary
// numbers, except that all ones is NaN.
template <class Bits, int kMantissa, bool kHasInfinity = true>
class SmallFloat {
 public:
  SmallFloat() = default;

  // Rounds to the nearest, and ties to even. Too large becomes infinity, or NaN if there is none.
  explicit SmallFloat(double value) : bits_(Magnitude(std::fabs(value))) {
    if (std::signbit(value)) bits_ |= kSign;
  }

  explicit operator float() const {
    const int magnitude = bits_ & ~kSign;
    const int exponent = magnitude >> kMantissa;
    double result = std::numeric_limits<double>::quiet_NaN();
    if (magnitude < kOverflow) {
      const int significand = (magnitude & (kOne - 1)) + (exponent == 0 ? 0 : kOne);
      result = significand * PowerOfTwo(std::max(exponent, 1) - kBias - kMantissa);
    } else if (kHasInfinity && magnitude == kOverflow) {
      result = std::numeric_limits<double>::infinity();
    }
    return static_cast<float>((bits_ & kSign) != 0 ? -result : result);
  }

 private:
  static constexpr int kSign = 1 << ((8 * sizeof(Bits)) - 1);
  static constexpr int kOne = 1 << kMantissa;
  static constexpr int kBias = ((kSign >> kMantissa) / 2) - 1;
  static constexpr int kNan = kSign - 1;
  // The first magnitude past the largest number.
  static constexpr int kOverflow = kHasInfinity ? kSign - kOne : kNan;

  static double PowerOfTwo(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }

  static Bits Magnitude(double value) {
    if (std::isnan(value)) return kNan;
    const int binade = static_cast<int>(std::bit_cast<uint64_t>(value) >> 52) - 1023;
    const int exponent = std::max(binade, 1 - kBias);
    if (exponent > kBias + 1) return kOverflow;
    // A significand that rounds up to the next power of two carries into the exponent.
    const auto significand = static_cast<int>(std::rint(value * PowerOfTwo(kMantissa - exponent)));
    return static_cast<Bits>(std::min(((exponent + kBias - 1) * kOne) + significand, kOverflow));
  }

  Bits bits_;
};

using Float16 = SmallFloat<uint16_t, 10>;
using BFloat16 = SmallFloat<uint16_t, 7>;
using Float8E4M3FN = SmallFloat<uint8_t, 3, false>;
using Float8E5M2 = SmallFloat<uint8_t, 2>;

// A bool as it lies in a tensor, where any byte but zero is true.
class BoolByte {
 public:
  BoolByte() = default;
  explicit BoolByte(double value) : byte_(value != 0 ? 1 : 0) {}
  explicit operator float() const { return byte_ != 0 ? 1 : 0; }

 private:
  uint8_t byte_;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<std::complex<T>> = true;

// Converts one element as NumPy's astype does. A float must fit the integer that it becomes.
template <class To, class From>
To ConvertElement(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return ConvertElement<To>(value.real());
  } else if constexpr (std::is_class_v<From> && !kIsComplex<From>) {
    return ConvertElement<To>(static_cast<float>(value));
  } else if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (std::is_class_v<To> && !kIsComplex<To>) {
    return To(static_cast<double>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Calls `visit(T{})`, where T is the type of `dtype`'s elements.
template <class Visit>
decltype(auto) VisitDType(DType dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit(BoolByte{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kUInt16: return visit(uint16_t{});
    case DType::kUInt32: return visit(uint32_t{});
    case DType::kUInt64: return visit(uint64_t{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kComplex64: return visit(std::complex<float>{});
    case DType::kComplex128: return visit(std::complex<double>{});
    case DType::kFloat8E4M3FN: return visit(Float8E4M3FN{});
    case DType::kFloat8E5M2: return visit(Float8E5M2{});
  }
  // clang-format on
  __builtin_unreachable();
}

// NumPy's kinds of dtype, from the least general to the most.
enum class Category { kBool, kInteger, kFloat, kComplex };

constexpr Category CategoryOf(DType dtype) {
  if (dtype == DType::kBool) return Category::kBool;
  if (dtype <= DType::kUInt64) return Category::kInteger;
  if (dtype == DType::kComplex64 || dtype == DType::kComplex128) return Category::kComplex;
  return Category::kFloat;
}

}  // namespace daglane
