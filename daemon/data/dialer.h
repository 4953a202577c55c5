// Makes connections to another daemon's data port.
#pragma once

#include <span>

#include "core/base/cancellation.h"
#include "daemon/data/handshake.h"
#include "transport/ipc/waiter.h"

namespace daglane::daemon {

// `patience` is for each answer. Several connections are under way at once.
absl::StatusOr<DataConnections> Dial(std::string_view address,
                                     std::span<const ConnectionId> connections,
                                     std::string_view secret, Clock::duration patience,
                                     const Cancelled& cancelled);

}  // namespace daglane::daemon
