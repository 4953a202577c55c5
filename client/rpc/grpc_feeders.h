// Feeders that reach a published graph, or an actor, through a daemon.
#pragma once

#include <memory>

#include "client/rpc/daemon_stub.h"
#include "feeder/feeder.h"

namespace daglane::client {

absl::StatusOr<std::shared_ptr<Feeder>> FeedGraph(const DaemonStub& rpc, Target graph,
                                                  Signature signature);

// Each call is an execution. Its inputs are the method, a list of keywords, the positional
// arguments, and then one for each keyword.
absl::StatusOr<std::shared_ptr<Feeder>> FeedActor(const DaemonStub& rpc, Target actor);

}  // namespace daglane::client
