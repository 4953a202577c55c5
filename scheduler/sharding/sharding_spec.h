// Meshes, and how tensors are spread over them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/value/shard_slice.h"

namespace daglane::scheduler::sharding {

inline constexpr int kMeshAxes = 2;

// A line is a grid of one column. Ranks count along the rows.
struct Mesh {
  template <class Def>
  static Mesh Of(const Def& def) {
    Mesh mesh{{def.actors_size(), 1}};
    std::ranges::copy(def.shape(), mesh.sizes.begin());
    return mesh;
  }

  int size() const { return sizes[0] * sizes[1]; }
  int Coordinate(int rank, int axis) const { return axis == 0 ? rank / sizes[1] : rank % sizes[1]; }

  std::array<int, kMeshAxes> sizes{1, 1};
};

// For each axis of the mesh, the dimension that it cuts. Where both cut one, axis 0 cuts first.
struct ShardingSpec {
  static constexpr int kWhole = -1;
  // The actors along the axis hold the terms of a sum.
  static constexpr int kPartial = -2;

  // From words such as {"S0", "R", "P1"}, for a tensor of `rank` dimensions.
  static absl::StatusOr<ShardingSpec> Parse(std::span<const std::string_view> words, size_t rank);

  // "S0,R,P1". A tensor without dimensions that is whole is "R".
  std::string ToString(size_t rank) const;

  bool is_whole() const { return *this == ShardingSpec(); }
  bool is_partial() const { return axes[0] == kPartial || axes[1] == kPartial; }

  // One actor's part. Nothing if a dimension that is cut varies, or does not divide.
  std::optional<Shape> LocalShape(const Shape& whole, const Mesh& mesh) const;

  // What `rank` keeps of the whole.
  std::vector<Cut> CutsOf(int rank, const Mesh& mesh) const;

  friend auto operator<=>(const ShardingSpec&, const ShardingSpec&) = default;
  template <class State>
  friend State AbslHashValue(State state, const ShardingSpec& layout) {
    return State::combine(std::move(state), layout.axes);
  }

  std::array<int, kMeshAxes> axes{kWhole, kWhole};
};

// A tensor type of which the dtype and the number of dimensions are known.
struct Operand {
  // Where a size varies, costs are reckoned with this one.
  static constexpr int64_t kAssumedSize = 64;

  // Of one actor's part, in a layout that divides it.
  double Elements(const ShardingSpec& layout, const Mesh& mesh) const;
  double Bytes(const ShardingSpec& layout, const Mesh& mesh) const {
    return plain ? 0 : Elements(layout, mesh) * static_cast<double>(SizeOf(LocalDType(layout)));
  }

  // A term of a sum can be far larger than the sum. So the terms of a float that has less range
  // than float32 are held as float32.
  DType LocalDType(const ShardingSpec& layout) const;
  ValueType LocalType(const ShardingSpec& layout, const Mesh& mesh) const {
    return {LocalDType(layout), layout.LocalShape(shape, mesh), plain};
  }

  DType dtype{};
  Shape shape;
  bool plain = false;
};

}  // namespace daglane::scheduler::sharding
