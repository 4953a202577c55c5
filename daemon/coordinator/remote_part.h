// A graph's part on another node, over one stream to that node's daemon.
#pragma once

#include <memory>

#include "daemon/coordinator/session.h"
#include "daemon/node/part.h"

namespace daglane::daemon {

// It first sends the files that the node plan names. The stream is a lease: each daemon ends its
// side of the graph when the stream ends, however it does. `session` may be null.
std::unique_ptr<Part> MakeRemotePart(Peer peer, SessionPtr session, const ThreadPool& pool,
                                     Reporter report);

}  // namespace daglane::daemon
