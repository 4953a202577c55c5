// Feeders that reach a published graph, or an actor, through a daemon.
#pragma once

#include <memory>

#include "client/rpc/daemon_stub.h"
#include "feeder/feeder.h"
#include "feeder/submission_order.h"

namespace daglane::client {

absl::StatusOr<std::shared_ptr<Feeder>> FeedGraph(const DaemonStub& rpc, Target graph,
                                                  Signature signature,
                                                  std::shared_ptr<SubmissionOrder> order,
                                                  SubmissionOrder::Source::Options source);

// See feeder/call_backend.h for its inputs.
absl::StatusOr<std::shared_ptr<Feeder>> FeedActor(const DaemonStub& rpc, Target actor,
                                                  std::shared_ptr<SubmissionOrder> order);

// How the calls to an actor join a client's order, whichever way they travel. The fences go through
// the daemon, since the way of the calls may be what has failed.
SubmissionOrder::Source::Options SourceOfCalls(const Connection& daemon, const Target& actor);

}  // namespace daglane::client
