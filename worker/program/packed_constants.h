// Chooses the constants that a worker keeps only as packed weights; see worker/ops/packed_weight.h.
#pragma once

#include <set>

#include "daglane/internal/control.pb.h"

namespace daglane::worker {

// The values that nothing reads but the processor's linear ops on float32, as their weights.
std::set<int> ChooseConstantsToPack(const internal::Install& install);

}  // namespace daglane::worker
