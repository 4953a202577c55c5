// inference.GRPCInferenceService, whose models are the cluster's published graphs.
#pragma once

#include <vector>

#include "daemon/api/control_dispatcher.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// Either token opens all of it.
std::vector<RpcHandler> InferenceService(ControlDispatcher& dispatcher, Registry& registry);

}  // namespace daglane::daemon
