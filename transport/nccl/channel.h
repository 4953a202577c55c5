// The path for tensors between two GPUs. One value's tensors are packed into a slot, and cross in
// one send, on a stream of its own. The writer goes on without waiting for it.
#pragma once

#include "transport/nccl/rank.h"

namespace daglane::nccl {

absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Rank& rank, const Route& route);
absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Rank& rank, const Route& route);

}  // namespace daglane::nccl
