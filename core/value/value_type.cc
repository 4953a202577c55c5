#include "core/value/value_type.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "core/value/packed_list.h"

namespace daglane {

ValueType ValueType::Of(const Value& value) {
  const daglane_value& raw = value.raw();
  switch (value.kind()) {
    case Value::Kind::kBool:
      return {DType::kBool, Shape(), true};
    case Value::Kind::kInt:
      return {DType::kInt64, Shape(), true};
    case Value::Kind::kFloat:
      return {DType::kFloat64, Shape(), true};
    case Value::Kind::kTensor:
      return {static_cast<DType>(raw.dtype), Shape(raw.shape, raw.shape + raw.rank)};
    default:
      return {};
  }
}

bool ValueType::Admits(const Value& value) const {
  const daglane_value& raw = value.raw();
  if (!value.is_tensor() || (dtype && *dtype != static_cast<DType>(raw.dtype))) return false;
  auto fits = [](int64_t wanted, int64_t size) { return wanted == kAnySize || wanted == size; };
  return !shape || std::ranges::equal(*shape, std::span(raw.shape, raw.rank), fits);
}

std::optional<size_t> ValueType::Bytes() const {
  return dtype && shape ? TensorBytes(*dtype, *shape) : std::nullopt;
}

std::string ValueType::ToString() const {
  return absl::StrCat(dtype ? Name(*dtype) : "", shape ? FormatShape(*shape) : "");
}

std::string FormatShape(Dims shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

std::string DescribeValue(const Value& value) {
  if (value.is_skipped()) return "skipped";
  if (IsPackedList(value)) return "a long list or map";
  if (!value.is_tensor()) return std::string(Value::Describe(value.kind()));
  return absl::StrCat("a tensor ", ValueType::Of(value).ToString());
}

}  // namespace daglane
