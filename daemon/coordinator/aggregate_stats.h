// From the counters of a graph's processes to what users are shown. It does no I/O.
#pragma once

#include <span>

#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// A node that has not answered has no observation.
v1::GraphStats StatsOf(const v1::Plan& plan, std::span<const internal::Observation> observations);

}  // namespace daglane::daemon
