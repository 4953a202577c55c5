// The handlers of the daemon's gRPC services.
#pragma once

#include <string>
#include <vector>

#include "daemon/api/control_dispatcher.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// daglane.v1.Daglane. `attach_socket` is the name that local clients are told.
std::vector<RpcHandler> PublicService(ControlDispatcher& dispatcher, Registry& registry,
                                      const std::string& attach_socket);

// daglane.internal.Peer.
std::vector<RpcHandler> PeerService(ControlDispatcher& dispatcher, Registry& registry);

}  // namespace daglane::daemon
