// Looks into the graphs that this daemon has accepted, on all of their nodes.
#pragma once

#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// Describes them, with their stats. A node that is silent for a second is left out of the stats.
Async<std::vector<v1::GraphInfo>> ObserveGraphs(std::vector<GraphPtr> graphs);

Async<absl::StatusOr<v1::TraceResponse>> TraceGraph(GraphPtr graph, uint32_t tracer, bool stop);

v1::NodeStats ObserveNode(Registry& registry);

}  // namespace daglane::daemon
