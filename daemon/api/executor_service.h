// What a caller that has only the execute token gets of the methods that tell the owner more.
#pragma once

#include "daemon/api/server_call.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// A published graph's state, and a plan that has nothing but its signature.
Async<absl::StatusOr<v1::DescribeResponse>> DescribeSignature(Registry& registry,
                                                              v1::DescribeRequest request,
                                                              Reach reach);

// A session that owns nothing, hears no log and cannot attach. The libraries need one to connect.
Async<absl::Status> OpenEmptySession(Registry& registry, ServerCall& call);

}  // namespace daglane::daemon
