// Executing a published graph through shared memory, as a client on its daemon's node does. See
// feeder/channel_pair.h.
#pragma once

#include <memory>

#include "client/background.h"
#include "client/connector.h"
#include "feeder/feeder.h"
#include "feeder/submission_order.h"

namespace daglane::client {

struct PublishedBackendOptions {
  Target graph;
  std::shared_ptr<SubmissionOrder> order;
  SubmissionOrder::Source::Options source;
  Background::Spawner spawn;
};

// It waits for the daemon, and obeys the thread's CancellationScope. Once the graph has ended,
// every output is the error that says why.
absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughDaemon(Signature signature, Connector& connector,
                                                          PublishedBackendOptions options);

}  // namespace daglane::client
