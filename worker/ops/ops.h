// The built-in ops, behind the same interface as an actor's methods.
#pragma once

#include <optional>
#include <string_view>

#include "core/value/shard_slice.h"
#include "worker/actor/actor.h"

namespace daglane::worker {

// Operands may be tensors, plain numbers, or nested lists of numbers. The result is written
// straight into its channel where that has a slot to lend. Unless `gpu` is null, an op on
// tensors runs there, and leaves its result there.
absl::StatusOr<Method> BuiltInOp(std::string_view name, std::optional<int64_t> dim,
                                 GpuBackend* gpu);

// One block of a tensor, where that tensor is.
Method SliceOp(const Cut& cut, GpuBackend* gpu);

}  // namespace daglane::worker
