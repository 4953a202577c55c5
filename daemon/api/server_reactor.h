// A ServerCall on gRPC's callback API.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <string_view>

#include "daemon/api/auth.h"
#include "daemon/api/server_call.h"

namespace daglane::daemon {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Gives a new call to the handler for its role, unless it comes from a daemon of another version.
// `node` is this daemon's, for that error. The call has passed the check of `auth`.
RawReactor* StartCall(grpc::CallbackServerContext& context, const RpcHandler& handler,
                      std::string_view node, const ServerAuth& auth);

}  // namespace daglane::daemon
