#include "core/ops/shape_inference.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/value/element_types.h"

namespace daglane {
namespace {

constexpr std::array<OpSignature, 9> kOps = {{
    {Op::kIdentity, "identity", 1, 1, false},
    {Op::kAdd, "add", 2, 2, false},
    {Op::kSub, "sub", 2, 2, false},
    {Op::kMul, "mul", 2, 2, false},
    {Op::kRelu, "relu", 1, 1, false},
    {Op::kGelu, "gelu", 1, 1, false},
    {Op::kSoftmax, "softmax", 1, 1, true},
    {Op::kArgmax, "argmax", 1, 1, true},
    {Op::kLinear, "linear", 2, 3, false},
}};

bool IsUnsigned(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kUInt64; }

DType Wider(DType a, DType b) { return SizeOf(a) >= SizeOf(b) ? a : b; }

DType PromoteIntegers(DType a, DType b) {
  if (IsUnsigned(a) == IsUnsigned(b)) return Wider(a, b);
  if (IsUnsigned(a)) std::swap(a, b);
  if (b == DType::kUInt64) return DType::kFloat64;
  return Wider(a, b == DType::kUInt8    ? DType::kInt16
                  : b == DType::kUInt16 ? DType::kInt32
                                        : DType::kInt64);
}

// The narrowest float that holds the values of `dtype`, or of its parts.
DType AsFloat(DType dtype) {
  if (CategoryOf(dtype) == Category::kFloat) return dtype;
  if (dtype == DType::kComplex64 || SizeOf(dtype) == 2) return DType::kFloat32;
  return SizeOf(dtype) == 1 ? DType::kFloat16 : DType::kFloat64;
}

DType Promote(DType a, DType b) {
  if (CategoryOf(a) < CategoryOf(b)) std::swap(a, b);
  if (a == b || b == DType::kBool) return a;
  if (CategoryOf(a) == Category::kInteger) return PromoteIntegers(a, b);
  const DType x = AsFloat(a);
  const DType y = AsFloat(b);
  // Of two different floats of one size, such as float16 and bfloat16, neither holds the other.
  const DType real = x != y && SizeOf(x) == SizeOf(y) ? DType::kFloat32 : Wider(x, y);
  if (CategoryOf(a) != Category::kComplex) return real;
  return real == DType::kFloat64 ? DType::kComplex128 : DType::kComplex64;
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t i = 1; i <= result.size(); ++i) {
    const int64_t x = i <= a.size() ? a[a.size() - i] : 1;
    const int64_t y = i <= b.size() ? b[b.size() - i] : 1;
    if (x != y && x != 1 && y != 1 && x != kAnySize && y != kAnySize) {
      return BadArgument("shapes ", FormatShape(a), " and ", FormatShape(b), " do not broadcast");
    }
    result[result.size() - i] = x == 1 || (x == kAnySize && y != 1) ? y : x;
  }
  return result;
}

std::optional<DType> CommonType(const ValueType& a, const ValueType& b) {
  return a.dtype && b.dtype ? std::optional(PromoteTypes(a, b)) : std::nullopt;
}

absl::StatusOr<ValueType> Arithmetic(Op op, const ValueType& a, const ValueType& b) {
  ValueType result{.dtype = CommonType(a, b), .plain = a.plain && b.plain};
  if (op == Op::kSub && result.dtype == DType::kBool) {
    return BadArgument("bools cannot be subtracted");
  }
  if (a.shape && b.shape) {
    ASSIGN_OR_RETURN(result.shape, Broadcast(*a.shape, *b.shape));
  }
  return result;
}

absl::Status RequireReal(const ValueType& x) {
  if (!x.dtype || CategoryOf(*x.dtype) != Category::kComplex) return absl::OkStatus();
  return BadArgument("complex numbers have no order");
}

absl::Status RequireFloat(const ValueType& x) {
  if (!x.dtype || CategoryOf(*x.dtype) == Category::kFloat) return absl::OkStatus();
  return BadArgument("it needs floating-point numbers, not ", Name(*x.dtype));
}

absl::StatusOr<size_t> Axis(const Shape& shape, int64_t dim) {
  const auto rank = static_cast<int64_t>(shape.size());
  if (dim >= -rank && dim < rank) return static_cast<size_t>(dim < 0 ? dim + rank : dim);
  return BadArgument("the shape ", FormatShape(shape), " has no dimension ", dim);
}

absl::StatusOr<ValueType> Argmax(const ValueType& x, std::optional<int64_t> dim) {
  RETURN_IF_ERROR(RequireReal(x));
  if (!x.shape) return ValueType{DType::kInt64, dim ? std::nullopt : std::optional(Shape())};
  Shape kept;
  bool empty = std::ranges::count(*x.shape, 0) != 0;
  if (dim) {
    ASSIGN_OR_RETURN(const size_t axis, Axis(*x.shape, *dim));
    kept = *x.shape;
    empty = kept[axis] == 0;
    kept.erase(kept.begin() + axis);
  }
  if (empty) return BadArgument("the shape ", FormatShape(*x.shape), " leaves nothing to choose");
  return ValueType{DType::kInt64, kept};
}

bool Differ(int64_t a, int64_t b) { return a != b && a != kAnySize && b != kAnySize; }

absl::StatusOr<ValueType> Linear(std::span<const ValueType> args) {
  const std::optional<Shape>& x = args[0].shape;
  const std::optional<Shape>& weight = args[1].shape;
  ValueType result{.dtype = CommonType(args[0], args[1]), .shape = x};
  if (args.size() == 3) result.dtype = CommonType(result, args[2]);
  RETURN_IF_ERROR(RequireFloat(result));
  if (weight && weight->size() != 2) {
    return BadArgument("the weight must have the shape [out, in], not ", FormatShape(*weight));
  }
  if (x && x->empty()) return BadArgument("the input must have at least one dimension");
  if (x && weight && Differ(x->back(), (*weight)[1])) {
    return BadArgument("the input ", FormatShape(*x), " does not fit the weight ",
                       FormatShape(*weight), ", which is stored [out, in]");
  }
  const int64_t out = weight ? weight->front() : kAnySize;
  if (const std::optional<Shape>& bias = args.back().shape; args.size() == 3 && bias) {
    if (bias->size() != 1 || Differ(bias->front(), out)) {
      return BadArgument("the bias must have the shape [", out, "], not ", FormatShape(*bias));
    }
  }
  if (result.shape) result.shape->back() = out;
  return result;
}

}  // namespace

std::span<const OpSignature> AllOps() { return kOps; }

const OpSignature* FindOp(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kOps, [&](const OpSignature& op) { return absl::EqualsIgnoreCase(op.name, name); });
  return found == kOps.end() ? nullptr : found;
}

DType PromoteTypes(const ValueType& a, const ValueType& b) {
  const DType x = a.dtype.value_or(DType::kBool);
  const DType y = b.dtype.value_or(DType::kBool);
  if (a.plain && !b.plain && CategoryOf(x) <= CategoryOf(y)) return y;
  if (b.plain && !a.plain && CategoryOf(y) <= CategoryOf(x)) return x;
  return Promote(x, y);
}

absl::StatusOr<ValueType> ResultType(Op op, std::span<const ValueType> args,
                                     std::optional<int64_t> dim) {
  const ValueType& x = args[0];
  switch (op) {
    case Op::kIdentity:
      break;
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
      return Arithmetic(op, x, args[1]);
    case Op::kRelu:
      RETURN_IF_ERROR(RequireReal(x));
      break;
    case Op::kSoftmax:
      if (x.shape) RETURN_IF_ERROR(Axis(*x.shape, dim.value_or(-1)).status());
      [[fallthrough]];
    case Op::kGelu:
      RETURN_IF_ERROR(RequireFloat(x));
      break;
    case Op::kArgmax:
      return Argmax(x, dim);
    case Op::kLinear:
      return Linear(args);
  }
  return x;
}

}  // namespace daglane
