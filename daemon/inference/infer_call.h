// Serves ModelInfer and ModelStreamInfer. Neither uses the control loop for a graph of this
// daemon's.
#pragma once

#include "daemon/api/request_router.h"

namespace daglane::daemon {

void ServeModelInfer(const std::shared_ptr<const RoutingContext>& routing,
                     const ServerCallPtr& call);
void ServeModelStreamInfer(const std::shared_ptr<const RoutingContext>& routing,
                           const ServerCallPtr& call);

}  // namespace daglane::daemon
