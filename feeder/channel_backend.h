// Feeding a graph through its channels, as a process on the graph's own node does.
#pragma once

#include <functional>

#include "daglane/v1/plan.pb.h"
#include "feeder/feeder.h"
#include "feeder/submission_order.h"
#include "transport/setup/open_endpoints.h"

namespace daglane::client {

struct ChannelBackendOptions {
  // The order that the graph's executions join.
  std::shared_ptr<SubmissionOrder> order;
  // The number by which the workers know this wiring.
  uint32_t deployment = 0;
  // The names by which the daemons know the plan's actors. A daemon leaves this empty.
  std::vector<std::string> actors;
  // Passes a deadline or a cancellation on to the other nodes, if there are any.
  std::function<void(const internal::Limit&)> relay;
};

// Opens the feeder's ends, and gives them to `feeder`. If that is null, it first makes one.
absl::Status FeedThroughChannels(Signature signature, const v1::Plan& plan,
                                 const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                 ChannelBackendOptions options, std::shared_ptr<Feeder>& feeder);

// Whether any actor is on another node than the feeder.
inline bool SpansNodes(const v1::Plan& plan) {
  return std::ranges::count(plan.actors(), plan.client_node(), &v1::Placement::node) !=
         plan.actors_size();
}

}  // namespace daglane::client
