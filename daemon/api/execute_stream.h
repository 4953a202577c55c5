// Serves Execute and ExecuteStream, on gRPC's threads and the data threads. No thread waits on
// behalf of a request.
#pragma once

#include <memory>

#include "daemon/api/request_router.h"

namespace daglane::daemon {

void ServeExecute(const std::shared_ptr<const RoutingContext>& routing, Role role,
                  const ServerCallPtr& call);

// Requests start and are answered in order. A client that stops reading holds only its own results,
// and only as many as may be in flight, before its requests wait too.
void ServeExecuteStream(const std::shared_ptr<const RoutingContext>& routing, Role role,
                        const ServerCallPtr& call);
void ServeStream(const std::shared_ptr<const RoutingContext>& routing, Role role,
                 const ServerCallPtr& call);

}  // namespace daglane::daemon
