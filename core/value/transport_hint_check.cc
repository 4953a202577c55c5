#include "core/value/transport_hint_check.h"

#include "core/base/status.h"
#include "core/value/value_type.h"

namespace daglane {
namespace {

void AppendTensorTypes(const Value& value, std::vector<int64_t>& types) {
  const daglane_value& raw = value.raw();
  if (value.is_tensor()) {
    types.insert(types.end(), {raw.dtype, raw.rank});
    types.insert(types.end(), raw.shape, raw.shape + raw.rank);
  } else if (value.kind() >= Value::Kind::kList) {
    for (const Value& child : Value::Children(raw)) AppendTensorTypes(child, types);
  }
}

std::string FormatTypes(std::span<const int64_t> types) {
  std::string text;
  for (; !types.empty(); types = types.subspan(2 + types[1])) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", Name(static_cast<DType>(types[0])),
                    FormatShape(types.subspan(2, types[1])));
  }
  return text.empty() ? "no tensor" : text;
}

}  // namespace

absl::Status TransportHintCheck::CheckPromises(const Value& value) {
  if (direct_return_ && !value.is_tensor()) {
    return BadArgument("direct_return promises one bare tensor, but the value is ",
                       DescribeValue(value));
  }
  if (!static_shape_) return absl::OkStatus();
  latest_.clear();
  AppendTensorTypes(value, latest_);
  if (!std::exchange(fixed_, true)) first_ = latest_;
  if (latest_ == first_) return absl::OkStatus();
  return BadArgument("static_shape promises ", FormatTypes(first_),
                     " each time, but the value holds ", FormatTypes(latest_));
}

}  // namespace daglane
