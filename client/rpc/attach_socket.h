// The name of the socket on which a local client attaches to channels.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "core/base/limits.h"

namespace daglane::client {

// It holds the protocol, so a client that would misread this daemon's shared memory stays on gRPC.
inline std::string AttachSocketPrefix() { return absl::StrCat("@daglane-", kPeerProtocol, "-"); }

}  // namespace daglane::client
