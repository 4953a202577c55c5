// grpc.health.v1.Health, for the daemon and for each published graph of its cluster.
#pragma once

#include <vector>

#include "daemon/api/control_dispatcher.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

std::vector<RpcHandler> HealthService(ControlDispatcher& dispatcher, Registry& registry);

// Whether the published graph of that name takes requests, or if that is empty, the daemon. It
// gives nothing if there is no such graph.
Async<std::optional<bool>> IsServing(Registry& registry, std::string graph, Reach reach);

}  // namespace daglane::daemon
