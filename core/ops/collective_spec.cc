#include "core/ops/collective_spec.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/element_types.h"

namespace daglane {
namespace {

using Kind = Value::Kind;

template <class Enum, size_t kSize>
std::optional<Enum> Find(const std::array<std::string_view, kSize>& names, std::string_view name) {
  const auto found = std::ranges::find_if(
      names, [&](std::string_view known) { return absl::EqualsIgnoreCase(known, name); });
  return found == names.end() ? std::nullopt
                              : std::optional(static_cast<Enum>(found - names.begin()));
}

// In the order of CollectiveOp.
constexpr std::array<std::array<std::string_view, 4>, 6> kAttrs = {
    {{"reduce", "scale"},
     {"dim", "shard_count"},
     {"reduce", "scale", "dim", "shard_count"},
     {"split_dim", "concat_dim"},
     {"root"},
     {"pairs"}}};

std::string_view NameOf(Reduction reduce) { return kReductionNames[static_cast<size_t>(reduce)]; }

absl::StatusOr<int> RankFrom(const Value& value, std::string_view key, int size) {
  if (value.kind() == Kind::kInt && value.AsInt() >= 0 && value.AsInt() < size)
    return static_cast<int>(value.AsInt());
  return BadArgument(key, " takes ranks from 0 to ", size - 1);
}

absl::Status SetPairs(const Value& pairs, Collective& collective) {
  auto is_pair = [](const Value& pair) { return pair.kind() == Kind::kList && pair.size() == 2; };
  if (pairs.kind() != Kind::kList || !std::ranges::all_of(pairs.AsList(), is_pair))
    return BadArgument("pairs must be a list of [source, target]");
  for (const Value& pair : pairs.AsList()) {
    ASSIGN_OR_RETURN(const int source, RankFrom(pair[0], "pairs", collective.size));
    ASSIGN_OR_RETURN(const int target, RankFrom(pair[1], "pairs", collective.size));
    if (std::ranges::count(collective.sources, source) != 0)
      return BadArgument("rank ", source, " is the source of two pairs");
    if (std::exchange(collective.sources[target], source) != Collective::kNobody)
      return BadArgument("rank ", target, " is the target of two pairs");
  }
  return absl::OkStatus();
}

absl::Status Set(std::string_view key, const Value& value, Collective& collective) {
  if (key == "pairs") return SetPairs(value, collective);
  if (key == "root") {
    ASSIGN_OR_RETURN(collective.root, RankFrom(value, key, collective.size));
  } else if (key == "reduce") {
    const auto found = value.kind() == Kind::kString
                           ? Find<Reduction>(kReductionNames, value.AsString())
                           : std::nullopt;
    if (!found) return BadArgument("reduce must be sum, mul, min, max, mean, and or or");
    collective.reduce = *found;
  } else if (key == "scale") {
    if ((value.kind() != Kind::kInt && value.kind() != Kind::kFloat) ||
        !std::isfinite(value.AsFloat()))
      return BadArgument("scale must be a finite number");
    collective.scale = value.AsFloat();
  } else if (value.kind() != Kind::kInt) {
    return BadArgument(key, " must be an integer");
  } else if (key == "shard_count") {
    if (value.AsInt() != collective.size)
      return BadArgument("shard_count is ", value.AsInt(), ", but the group has ",
                         Count(collective.size, "rank"));
  } else {
    (key != "concat_dim" && collective.splits() ? collective.split_dim : collective.join_dim) =
        value.AsInt();
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t*> SizeAlong(int64_t dim, Shape& shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  if (dim >= -rank && dim < rank) return &shape[dim < 0 ? dim + rank : dim];
  return BadArgument("a tensor of shape ", FormatShape(shape), " has no dimension ", dim);
}

absl::Status CheckScale(double scale, DType dtype) {
  const Category category = CategoryOf(dtype);
  const bool is_whole = scale == std::trunc(scale) && std::fabs(scale) < 0x1p63;
  if (scale == 1 || category >= Category::kFloat || (category == Category::kInteger && is_whole))
    return absl::OkStatus();
  return BadArgument("a tensor of ", Name(dtype), " cannot be scaled by ", scale);
}

}  // namespace

std::optional<CollectiveOp> FindCollective(std::string_view name) {
  return Find<CollectiveOp>(kCollectiveNames, name);
}

Blocks Blocks::Along(const Tensor& tensor, int64_t dim, int num_blocks) {
  if (tensor.num_bytes() == 0) return Whole(tensor);
  size_t count = 1;
  for (const int64_t size : tensor.shape().first(dim < 0 ? dim + tensor.rank() : dim))
    count *= size;
  const size_t pitch = tensor.num_bytes() / count;
  return {count, pitch / num_blocks, pitch};
}

absl::StatusOr<Collective> Collective::Parse(CollectiveOp op, const Value& attrs, int size) {
  Collective collective{.op = op, .size = size};
  if (op == CollectiveOp::kPermute) {
    if (attrs.is_null() || attrs.Find("pairs") == nullptr) return BadArgument("it needs pairs");
    collective.sources.assign(size, kNobody);
  }
  const std::span<const std::string_view> listed = kAttrs[static_cast<size_t>(op)];
  const std::span known(listed.begin(), std::ranges::find(listed, ""));
  for (size_t i = 0; !attrs.is_null() && i < attrs.size(); ++i) {
    const std::string_view key = attrs.KeyAt(i);
    if (std::ranges::count(known, key) == 0)
      return BadArgument("it takes no ", Quote(key), ", only ", absl::StrJoin(known, ", "));
    RETURN_IF_ERROR(Set(key, attrs[i], collective));
  }
  return collective;
}

absl::StatusOr<ValueType> Collective::ResultType(const ValueType& input) const {
  if (reduces() && input.dtype) {
    RETURN_IF_ERROR(CheckReduction(reduce, *input.dtype));
    RETURN_IF_ERROR(CheckScale(scale, *input.dtype));
  }
  ValueType result = input;
  if (splits() && result.shape) {
    ASSIGN_OR_RETURN(int64_t* cut, SizeAlong(split_dim, *result.shape));
    if (*cut != kAnySize && *cut % size != 0) {
      return BadArgument("dimension ", split_dim, " of ", input.ToString(),
                         " does not divide among ", size, " ranks");
    }
    if (*cut != kAnySize) *cut /= size;
  }
  if (joins() && result.shape) {
    ASSIGN_OR_RETURN(int64_t* joined, SizeAlong(join_dim, *result.shape));
    if (*joined != kAnySize && __builtin_mul_overflow(*joined, size, joined))
      return BadArgument("the result is absurdly large");
  }
  return result;
}

std::string Collective::NcclLacks(std::optional<DType> dtype) const {
  if (!reduces()) return "";
  if (IsBitwise(reduce)) return "the reduction " + Quote(NameOf(reduce));
  constexpr std::array kReducible = {
      DType::kInt8,   DType::kUInt8,   DType::kInt32,    DType::kUInt32,  DType::kInt64,
      DType::kUInt64, DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};
  return dtype && std::ranges::count(kReducible, *dtype) == 0
             ? absl::StrCat("reductions of ", Name(*dtype))
             : "";
}

absl::Status CheckReduction(Reduction reduce, DType dtype) {
  const Category category = CategoryOf(dtype);
  const bool possible = reduce == Reduction::kMean ? category >= Category::kFloat
                        : IsBitwise(reduce)        ? category <= Category::kInteger
                        : reduce == Reduction::kMin || reduce == Reduction::kMax
                            ? category != Category::kComplex
                            : true;
  return possible ? absl::OkStatus()
                  : BadArgument(Quote(NameOf(reduce)), " is not defined for ", Name(dtype));
}

}  // namespace daglane
