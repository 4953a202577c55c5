// The daemon's part in client/rpc/heartbeat.h.
#pragma once

#include <chrono>
#include <vector>

#include "daemon/api/control_dispatcher.h"

namespace daglane::daemon {

// Adds the handler of daglane.internal.Liveness. The calls of the others are then cancelled once
// their caller has been silent for about `timeout`.
std::vector<RpcHandler> WithHeartbeats(std::vector<RpcHandler> handlers,
                                       ControlDispatcher& dispatcher,
                                       std::chrono::milliseconds timeout);

}  // namespace daglane::daemon
