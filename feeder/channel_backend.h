// Feeding a graph through its channels, as a process on the graph's own node does.
#pragma once

#include "feeder/feeder.h"
#include "feeder/graph_channels.h"

namespace daglane::client {

// All that the plan says of how a graph's executions join an order.
SubmissionOrder::Source::Options SourceOf(const v1::Plan& plan, SubmissionOrder::Route route);

// Opens the feeder's ends, and gives them to `feeder`. If that is null, it first makes one.
absl::Status FeedThroughChannels(Signature signature, const v1::Plan& plan,
                                 const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                 ChannelBackendOptions options, std::shared_ptr<Feeder>& feeder);

}  // namespace daglane::client
