#include "core/value/convert.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/element_types.h"
#include "core/value/value_type.h"

namespace daglane {
namespace {

using Kind = Value::Kind;

std::optional<double> AsDouble(const Value& value) {
  if (value.kind() == Kind::kBool) return value.AsBool() ? 1 : 0;
  if (value.kind() == Kind::kInt || value.kind() == Kind::kFloat) return value.AsFloat();
  if (value.kind() != Kind::kString) return std::nullopt;
  if (value.AsString() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (value.AsString() == "Infinity") return std::numeric_limits<double>::infinity();
  if (value.AsString() == "-Infinity") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

// Stores `number` in `out`, unless T cannot hold it.
template <class T>
bool Store(const Value& number, double real, T& out) {
  if constexpr (std::is_integral_v<T>) {
    if (number.kind() == Kind::kInt) {
      out = static_cast<T>(number.AsInt());
      return std::in_range<T>(number.AsInt());
    }
    const double past_max = std::ldexp(1.0, std::numeric_limits<T>::digits);
    if (real != std::trunc(real) || real >= past_max) return false;
    if (real < static_cast<double>(std::numeric_limits<T>::min())) return false;
  } else if constexpr (std::is_same_v<T, BoolByte>) {
    if (real != 0 && real != 1) return false;
  }
  out = ConvertElement<T>(real);
  return !std::isfinite(real) || std::isfinite(ConvertElement<double>(out));
}

DType NarrowestType(const Value& value) {
  if (value.kind() == Kind::kBool) return DType::kBool;
  if (value.kind() == Kind::kInt) return DType::kInt64;
  if (value.kind() != Kind::kList || value.size() == 0) return DType::kFloat64;
  DType widest = DType::kBool;
  for (const Value& item : value.AsList()) widest = std::max(widest, NarrowestType(item));
  return widest;
}

// Walks nested lists in row-major order, remembering its position for messages.
class Filler {
 public:
  Filler(const Shape& shape, DType dtype) : shape_(shape), dtype_(dtype) {}

  // Without `out`, only checks that the lists are even.
  absl::Status Fill(const Value& value, std::byte** out) {
    if (position_.size() == shape_.size()) return out ? Put(value, *out) : absl::OkStatus();
    const auto length = static_cast<size_t>(shape_[position_.size()]);
    if (value.kind() != Kind::kList || value.size() != length) {
      const std::string found = value.kind() == Kind::kList
                                    ? "a list of " + Count(value.size(), "item")
                                    : DescribeValue(value);
      return BadArgument("expected a list of ", Count(length, "item"), Where(), ", but found ",
                         found);
    }
    position_.push_back(0);
    for (const Value& item : value.AsList()) {
      RETURN_IF_ERROR(Fill(item, out));
      ++position_.back();
    }
    position_.pop_back();
    return absl::OkStatus();
  }

 private:
  absl::Status Put(const Value& value, std::byte*& out) {
    const std::optional<double> real = AsDouble(value);
    if (!real)
      return BadArgument("expected a number", Where(), ", but found ", DescribeValue(value));
    const bool stored = VisitDType(
        dtype_, [&]<class T>(T) { return Store(value, *real, *reinterpret_cast<T*>(out)); });
    out += SizeOf(dtype_);
    if (stored) return absl::OkStatus();
    return BadArgument(
        value.kind() == Kind::kInt ? absl::StrCat(value.AsInt()) : absl::StrCat(*real), Where(),
        " does not fit in ", Name(dtype_));
  }

  std::string Where() const { return position_.empty() ? "" : " at " + FormatShape(position_); }

  const Shape& shape_;
  DType dtype_;
  Shape position_;
};

}  // namespace

void ConvertInto(const Tensor& from, const Tensor& to) {
  VisitDType(from.dtype(), [&]<class From>(From) {
    VisitDType(to.dtype(), [&]<class To>(To) {
      const auto* source = static_cast<const From*>(from.raw().data);
      std::transform(source, source + from.num_elements(), static_cast<To*>(to.raw().data),
                     [](From element) { return ConvertElement<To>(element); });
    });
  });
}

Tensor Convert(Tensor tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor converted = Tensor::Empty(dtype, tensor.shape());
  ConvertInto(tensor, converted);
  return converted;
}

absl::StatusOr<Tensor> TensorFromNumbers(const Value& numbers, std::optional<DType> dtype) {
  Shape shape;
  for (const Value* first = &numbers; first->kind() == Kind::kList; first = &(*first)[0]) {
    shape.push_back(static_cast<int64_t>(first->size()));
    if (first->size() == 0) break;
  }
  if (!dtype) dtype = NarrowestType(numbers);
  Filler filler(shape, *dtype);
  // Uneven lists can suggest a shape far larger than they are, so check before allocating.
  RETURN_IF_ERROR(filler.Fill(numbers, nullptr));
  Tensor tensor = Tensor::Empty(*dtype, shape);
  std::byte* out = tensor.mutable_data<std::byte>().data();
  RETURN_IF_ERROR(filler.Fill(numbers, &out));
  return tensor;
}

}  // namespace daglane
