// What this machine has to offer.
#pragma once

#include <string>
#include <string_view>

#include "daglane/v1/cluster.pb.h"

namespace daglane::daemon {

std::string HostName();

// The bytes of memory that the machine has, or the limit of this control group if that is less.
uint64_t UsableMemory();

// A cluster of this node alone. Its name is the host's, unless one is given. Its GPUs are those
// that CUDA_VISIBLE_DEVICES lets this process see. Finding them creates no CUDA context.
v1::Cluster LocalCluster(std::string_view name = "", std::string_view address = "");

}  // namespace daglane::daemon
