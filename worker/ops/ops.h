// The built-in ops, behind the same interface as an actor's methods.
#pragma once

#include <optional>
#include <string_view>

#include "core/value/shard_slice.h"
#include "worker/actor/actor.h"

namespace daglane::worker {

struct OpSettings {
  std::optional<int64_t> dim;
  // In place of the one that the op's rules give. Only sharding sets it, as for its op `convert`.
  std::optional<DType> result_dtype;
  // For a linear on float32: its weight comes from PackWeight.
  bool has_packed_weight = false;
};

// Operands may be tensors, plain numbers, or nested lists of numbers. The result is written
// straight into its channel where that has a slot to lend. Unless `gpu` is null, an op on
// tensors runs there, and leaves its result there.
absl::StatusOr<Method> BuiltInOp(std::string_view name, OpSettings settings, GpuBackend* gpu);

// One block of a tensor, where that tensor is.
Method SliceOp(const Cut& cut, GpuBackend* gpu);

// Whether such a linear would be the faster here. It uses only one thread, unlike OpenBLAS.
bool PrefersPackedWeights();

}  // namespace daglane::worker
