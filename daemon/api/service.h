// The gRPC services. Each server needs its own.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// daglane.v1.Daglane.
std::unique_ptr<grpc::Service> MakeService(Registry& registry, std::string attach_socket);

// daglane.internal.Peer.
std::unique_ptr<grpc::Service> MakePeerService(Registry& registry);

}  // namespace daglane::daemon
