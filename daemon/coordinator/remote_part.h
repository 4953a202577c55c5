// A graph's part on another node, over one stream to that node's daemon.
#pragma once

#include <memory>

#include "daemon/cluster/peer_query.h"
#include "daemon/coordinator/session.h"
#include "daemon/node/part.h"

namespace daglane::daemon {

// It first sends the files that the node plan names. The stream is a lease: each daemon ends its
// side of the graph when that ends, however it does. `session` may be null.
std::unique_ptr<Part> MakeRemotePart(Peer peer, SessionPtr session, Reporter report);

}  // namespace daglane::daemon
