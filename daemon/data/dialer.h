// Makes connections to another daemon's data port.
#pragma once

#include <span>

#include "daemon/data/handshake.h"
#include "daemon/data/sockets.h"

namespace daglane::daemon {

// It uses the first of `addresses` that answers, and gives each answer `patience`. Several
// connections are under way at once.
Async<absl::StatusOr<DataConnections>> Dial(std::span<const SocketAddress> addresses,
                                            std::span<const ConnectionId> connections,
                                            std::string_view secret, Clock::duration patience);

}  // namespace daglane::daemon
