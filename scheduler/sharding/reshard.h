// The cheapest way from one layout to another.
#pragma once

#include "core/ops/collective_spec.h"
#include "scheduler/sharding/sharding_spec.h"

namespace daglane::scheduler::sharding {

// In seconds.
struct Costs {
  double multiply_add = 0;
  double collective = 0;
  double byte = 0;
};

struct Price {
  Price& operator+=(const Price& other) {
    seconds += other.seconds;
    elements += other.elements;
    return *this;
  }

  // What is compared. Of two plans that take the same time, that which writes less is preferred.
  double weight() const { return seconds + (1e-16 * elements); }

  double seconds = 0;
  // Those that one actor writes.
  double elements = 0;
};

// One step from a layout to another. It is both what is priced and what is run.
struct CommSpec {
  // The ranks that act together with `rank`, itself included, in the order of their blocks.
  std::vector<int> GroupOf(int rank, const Mesh& mesh) const;

  // The dimension that is joined, and that which is cut. Negative if there is none.
  int join_dim() const { return from.axes[first_axis]; }
  int split_dim() const { return to.axes[first_axis]; }

  // Nothing for a slice, which each actor does alone.
  std::optional<CollectiveOp> collective;
  // One axis, or both as one line.
  int first_axis = 0;
  int last_axis = 0;
  ShardingSpec from;
  ShardingSpec to;
  // That one actor receives.
  double bytes = 0;
  Price price;
};

// The cheapest steps from any of the layouts `held` to `wanted`. Nothing if there is no way, since
// no step makes a partial sum.
std::optional<std::vector<CommSpec>> Reshard(const Operand& tensor,
                                             std::span<const ShardingSpec> held,
                                             const ShardingSpec& wanted, const Mesh& mesh,
                                             const Costs& costs);

// Whether slices alone make `part` of `layout`.
bool Covers(const ShardingSpec& layout, const ShardingSpec& part);

}  // namespace daglane::scheduler::sharding
