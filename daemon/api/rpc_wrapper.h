// What every RPC's handler does before and after its own work.
#pragma once

#include <grpcpp/grpcpp.h>

#include "absl/functional/function_ref.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// Refuses a daemon of another version. Running out of memory or threads fails that call alone.
grpc::Status Handle(grpc::ServerContext* context, const Registry& registry,
                    absl::FunctionRef<absl::Status(const Caller&)> body);

}  // namespace daglane::daemon
