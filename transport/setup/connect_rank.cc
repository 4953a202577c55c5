#include "transport/setup/connect_rank.h"

namespace daglane {

std::vector<std::string> ActorsOf(const internal::Rank& rank) {
  std::vector<std::string> actors;
  for (const internal::Rank::Peer& peer : rank.peers()) actors.push_back(peer.actor());
  return actors;
}

std::vector<int> NodesOf(const internal::Rank& rank) {
  std::vector<int> nodes;
  for (const internal::Rank::Peer& peer : rank.peers()) nodes.push_back(peer.node());
  return nodes;
}

void ConnectRank(const internal::Rank& rank, const Endpoints& endpoints,
                 group::PeerChannels& peer_channels) {
  std::vector<ChannelWriter*> writers(peer_channels.num_nodes());
  for (const auto& [node, channel] : rank.outgoing())
    writers[node] = endpoints.writers.at(channel).get();
  std::vector<ChannelReader*> readers;
  for (const internal::Rank::Peer& peer : rank.peers())
    readers.push_back(peer.has_channel() ? endpoints.readers.at(peer.channel()).get() : nullptr);
  peer_channels.Connect(std::move(writers), std::move(readers));
}

}  // namespace daglane
