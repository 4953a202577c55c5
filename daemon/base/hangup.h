// Waiting for the other end of a socket or a pipe to close, without reading from it.
#pragma once

#include <vector>

#include "core/async/async.h"

namespace daglane::daemon {

// Returns the position of a descriptor whose other end has closed. A regular file never does.
Async<absl::StatusOr<size_t>> AwaitHangup(std::vector<int> fds);

}  // namespace daglane::daemon
