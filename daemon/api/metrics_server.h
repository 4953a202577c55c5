// Serves `/metrics` over HTTP. It asks for no secret.
#pragma once

#include <memory>

#include "daemon/api/control_dispatcher.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// Serves until the result is destroyed, on threads of prometheus-cpp's. A port of 0 is set to the
// one that was free.
absl::StatusOr<std::shared_ptr<void>> ServeMetrics(client::Address& address,
                                                   ControlDispatcher& dispatcher,
                                                   Registry& registry);

}  // namespace daglane::daemon
