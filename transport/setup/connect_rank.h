// Gives one rank of a group its channels, from what the daemon sent.
#pragma once

#include <string>
#include <vector>

#include "transport/collective/peer_channels.h"
#include "transport/setup/open_endpoints.h"

namespace daglane {

// These two are by rank.
std::vector<std::string> ActorsOf(const internal::Rank& rank);
std::vector<int> NodesOf(const internal::Rank& rank);

void ConnectRank(const internal::Rank& rank, const Endpoints& endpoints,
                 group::PeerChannels& peer_channels);

}  // namespace daglane
