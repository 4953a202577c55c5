#include "scheduler/sharding/sharding_spec.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/element_types.h"

namespace daglane::scheduler::sharding {
namespace {

// The axes that are in `state`, as "0", "1", "01" or "".
std::string AxesIn(const ShardingSpec& layout, int state) {
  return absl::StrCat(layout.axes[0] == state ? "0" : "", layout.axes[1] == state ? "1" : "");
}

}  // namespace

absl::StatusOr<ShardingSpec> ShardingSpec::Parse(std::span<const std::string_view> words,
                                                 size_t rank) {
  ShardingSpec layout;
  int dim = 0;
  for (const std::string_view given : words) {
    const std::string word = absl::AsciiStrToUpper(given);
    constexpr std::array kWords = {"R", "S0", "S1", "S01", "P0", "P1", "P01"};
    if (std::ranges::count(kWords, word) == 0) {
      return BadArgument("a layout has R, S0, S1 or S01 for each dimension, and then perhaps P0, ",
                         "P1 or P01, but not ", Quote(given));
    }
    for (const char axis : std::string_view(word).substr(1)) {
      if (std::exchange(layout.axes[axis - '0'], word[0] == 'P' ? kPartial : dim) != kWhole)
        return BadArgument("the layout uses axis ", axis - '0', " of the mesh twice");
    }
    if (word[0] != 'P') ++dim;
  }
  if (words.empty() || std::cmp_equal(dim, rank)) return layout;
  return BadArgument("the layout is for ", Count(dim, "dimension"), ", but the tensor has ", rank);
}

std::string ShardingSpec::ToString(size_t rank) const {
  std::vector<std::string> words(rank);
  for (int dim = 0; std::string& word : words) {
    const std::string cutting = AxesIn(*this, dim++);
    word = cutting.empty() ? "R" : "S" + cutting;
  }
  if (is_partial()) words.push_back("P" + AxesIn(*this, kPartial));
  return words.empty() ? "R" : absl::StrJoin(words, ",");
}

std::optional<Shape> ShardingSpec::LocalShape(const Shape& whole, const Mesh& mesh) const {
  Shape local = whole;
  for (int axis = 0; axis < kMeshAxes; ++axis) {
    if (axes[axis] < 0) continue;
    int64_t& size = local[axes[axis]];
    if (size == kAnySize || size % mesh.sizes[axis] != 0) return std::nullopt;
    size /= mesh.sizes[axis];
  }
  return local;
}

std::vector<Cut> ShardingSpec::CutsOf(int rank, const Mesh& mesh) const {
  std::vector<Cut> cuts;
  for (int axis = 0; axis < kMeshAxes; ++axis) {
    if (axes[axis] >= 0)
      cuts.push_back({axes[axis], mesh.Coordinate(rank, axis), mesh.sizes[axis]});
  }
  return cuts;
}

DType Operand::LocalDType(const ShardingSpec& layout) const {
  const bool has_small_range =
      CategoryOf(dtype) == Category::kFloat && SizeOf(dtype) < 4 && dtype != DType::kBFloat16;
  return has_small_range && layout.is_partial() ? DType::kFloat32 : dtype;
}

double Operand::Elements(const ShardingSpec& layout, const Mesh& mesh) const {
  double elements = 1;
  for (const int64_t size : shape)
    elements *= static_cast<double>(size == kAnySize ? kAssumedSize : size);
  for (int axis = 0; axis < kMeshAxes; ++axis) {
    if (layout.axes[axis] >= 0) elements /= mesh.sizes[axis];
  }
  return elements;
}

}  // namespace daglane::scheduler::sharding
