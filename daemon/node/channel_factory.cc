#include "daemon/node/channel_factory.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"
#include "transport/shm/segment.h"

namespace daglane::daemon {
namespace {

using Channel = internal::NodePlan::Channel;
using Endpoint = internal::Wiring::Endpoint;

// Where tensors travel apart, the channel in host memory carries only the rest of each value.
constexpr int64_t kLargestSlotForTheRest = 16 << 10;

// Each is invalid unless the channel needs it on this node.
struct ChannelResources {
  UniqueFd file;
  UniqueFd socket;
  // The writer's and the reader's.
  std::pair<ControlSocket, ControlSocket> links;
};

struct Resources {
  // Both are by actor.
  absl::flat_hash_map<int, std::shared_ptr<Doorbell>> doorbells;
  absl::flat_hash_map<int, std::shared_ptr<Doorbell>> progress_threads;
  absl::flat_hash_map<int, ChannelResources> channels;
};

bool NeedsLink(const Channel& channel) {
  const v1::Transport transport = channel.plan().transport();
  return transport == v1::TRANSPORT_CUDA_IPC || transport == v1::TRANSPORT_SUPPLIED;
}

// Which process here holds the socket of a channel between nodes. Among readers it is an actor if
// it can be, since a client that is paused must hold up no actor.
int HolderOf(const Channel& channel) {
  if (channel.written_here()) return channel.plan().writer();
  const auto& readers = channel.plan().readers();
  return readers[0] == kClient && readers.size() > 1 ? readers[1] : readers[0];
}

absl::StatusOr<UniqueFd> CreateFileOfChannel(const v1::Channel& channel, const Account& account) {
  const int64_t slot_bytes = scheduler::IsSplit(channel.transport())
                                 ? std::min(channel.slot_bytes(), kLargestSlotForTheRest)
                                 : channel.slot_bytes();
  return shm::CreateChannelFile({.num_readers = static_cast<uint32_t>(channel.readers_size()),
                                 .depth = static_cast<uint32_t>(channel.depth()),
                                 .slot_bytes = static_cast<uint64_t>(slot_bytes)},
                                account);
}

absl::Status CreateChannel(const internal::NodePlan& node_plan, int index,
                           const DataConnections& connections, const Account& account,
                           Resources& resources) {
  const Channel& channel = node_plan.channels().at(index);
  ChannelResources& created = resources.channels[index];
  if (channel.plan().transport() == v1::TRANSPORT_INTRA_PROCESS) return absl::OkStatus();
  const bool crosses = !channel.far_node().empty();
  if (!crosses || !channel.written_here()) {
    ASSIGN_OR_RETURN(created.file, CreateFileOfChannel(channel.plan(), account));
  }
  if (!crosses && NeedsLink(channel)) {
    ASSIGN_OR_RETURN(created.links, ControlSocket::Pair());
  }
  for (const ConnectionId& connection_id : ConnectionsOf(node_plan, index)) {
    ASSIGN_OR_RETURN(UniqueFd socket, DuplicateFd(connections.at(connection_id).get()));
    if (connection_id.lane == ConnectionId::kValues) {
      created.socket = std::move(socket);
    } else {
      (channel.written_here() ? created.links.first : created.links.second) =
          ControlSocket(std::move(socket));
    }
  }
  if (crosses && !resources.progress_threads.contains(HolderOf(channel))) {
    ASSIGN_OR_RETURN(resources.progress_threads[HolderOf(channel)], Doorbell::Create());
  }
  return absl::OkStatus();
}

// Gathers one process's ends.
class Packer {
 public:
  // `placement` is null for the client.
  Packer(const internal::NodePlan& node_plan, const Resources& resources, int actor,
         const internal::Install& install, const v1::Placement* placement)
      : node_plan_(node_plan),
        resources_(resources),
        actor_(actor),
        install_(install),
        placement_(placement) {}

  WiredPart::Process Pack() && {
    if (actor_ == kClient) DoorbellOf(kClient);
    // Both ends of a channel inside the process come from one entry.
    absl::flat_hash_set<int> seen;
    for (const v1::Step& step : install_.program().steps()) {
      if (!step.has_run() && seen.insert(scheduler::ChannelOf(step)).second)
        AddEnd(scheduler::ChannelOf(step), step.has_send());
    }
    for (const internal::Rank& rank : install_.ranks()) {
      for (const auto& [node, channel] : rank.outgoing()) AddEnd(channel, /*writes=*/true);
      for (const internal::Rank::Peer& peer : rank.peers()) {
        if (peer.has_channel()) AddEnd(peer.channel(), /*writes=*/false);
      }
    }
    if (resources_.progress_threads.contains(actor_))
      wiring_.set_progress_thread(ProgressThreadOf(actor_));
    wiring_.set_num_doorbells(static_cast<int>(doorbells_.size()));
    doorbell_fds_.insert(doorbell_fds_.end(), end_fds_.begin(), end_fds_.end());
    return {std::move(wiring_), {.fds = std::move(doorbell_fds_)}};
  }

 private:
  int PositionOf(const Doorbell& doorbell) {
    const auto [found, is_new] = doorbells_.emplace(&doorbell, doorbells_.size());
    if (is_new)
      doorbell_fds_.insert(doorbell_fds_.end(), {doorbell.page_fd(), doorbell.event_fd()});
    return found->second;
  }

  int DoorbellOf(int actor) { return PositionOf(*resources_.doorbells.at(actor)); }
  int ProgressThreadOf(int actor) { return PositionOf(*resources_.progress_threads.at(actor)); }

  // Says whether there is one to pass.
  bool Pass(int fd) {
    if (fd >= 0) end_fds_.push_back(fd);
    return fd >= 0;
  }

  void AddEnd(int index, bool writes) {
    const Channel& channel = node_plan_.channels().at(index);
    const v1::Channel& planned = channel.plan();
    Endpoint& endpoint = *wiring_.add_endpoints();
    endpoint.set_channel(index);
    endpoint.set_transport(planned.transport());
    endpoint.set_depth(planned.depth());
    if (placement_ != nullptr &&
        (!placement_->gpus().empty() || scheduler::IsSplit(planned.transport())))
      DescribeForGpu(channel, writes, endpoint);
    if (planned.transport() == v1::TRANSPORT_INTRA_PROCESS) return;

    const ChannelResources& resources = resources_.channels.at(index);
    endpoint.set_mapped(Pass(resources.file.get()));
    if (!writes) {
      const auto& readers = planned.readers();
      endpoint.set_reader(static_cast<int>(std::ranges::find(readers, actor_) - readers.begin()));
    }
    if (channel.far_node().empty()) {
      if (!writes) endpoint.add_peers(DoorbellOf(planned.writer()));
      if (writes) AddReaders(planned, *endpoint.mutable_peers());
    } else {
      endpoint.add_peers(writes ? DoorbellOf(actor_) : ProgressThreadOf(HolderOf(channel)));
      if (HolderOf(channel) == actor_ && Pass(resources.socket.get())) {
        endpoint.mutable_connection()->set_from_client(planned.writer() == kClient);
        if (node_plan_.uses_tls())
          endpoint.mutable_connection()->set_tls_key(TlsKeyOf(
              node_plan_.secret(), {node_plan_.deployment(), index, ConnectionId::kValues}));
        if (!writes) AddReaders(planned, *endpoint.mutable_connection()->mutable_readers());
      }
    }
    endpoint.set_linked(Pass((writes ? resources.links.first : resources.links.second).fd()));
  }

  void AddReaders(const v1::Channel& channel, google::protobuf::RepeatedField<int>& doorbells) {
    for (const int reader : channel.readers()) doorbells.Add(DoorbellOf(reader));
  }

  void DescribeForGpu(const Channel& channel, bool writes, Endpoint& endpoint) const {
    endpoint.set_description(absl::StrCat(Quote(channel.value()), " on actor ",
                                          Quote(install_.actor()), " (node ",
                                          Printable(placement_->node()), ")"));
    endpoint.set_device(channel.device());
    endpoint.set_slot_bytes(channel.plan().slot_bytes());
    endpoint.set_communicator(channel.plan().communicator());
    endpoint.set_peer_rank(writes ? channel.reader_rank() : channel.writer_rank());
  }

  const internal::NodePlan& node_plan_;
  const Resources& resources_;
  int actor_;
  const internal::Install& install_;
  const v1::Placement* placement_;
  internal::Wiring wiring_;
  // Their positions in the wiring.
  absl::flat_hash_map<const Doorbell*, int> doorbells_;
  std::vector<int> doorbell_fds_;
  std::vector<int> end_fds_;
};

}  // namespace

std::vector<ConnectionId> ConnectionsOf(const internal::NodePlan& node_plan, int channel) {
  const Channel& laid = node_plan.channels().at(channel);
  if (laid.far_node().empty()) return {};
  std::vector<ConnectionId> connections = {
      {node_plan.deployment(), channel, ConnectionId::kValues}};
  if (NeedsLink(laid))
    connections.push_back({node_plan.deployment(), channel, ConnectionId::kLink});
  return connections;
}

absl::StatusOr<WiredPart> Wire(const internal::NodePlan& node_plan,
                               std::span<const std::shared_ptr<Doorbell>> workers,
                               const DataConnections& connections,
                               const std::shared_ptr<Doorbell>& client, const Account& account) {
  const auto resources = std::make_shared<Resources>();
  if (node_plan.has_feeder()) resources->doorbells[kClient] = client;
  for (int i = 0; i < node_plan.members_size(); ++i)
    resources->doorbells[node_plan.members(i).actor()] = workers[i];
  for (const auto& [index, channel] : node_plan.channels())
    RETURN_IF_ERROR(Within("the channel of " + Quote(channel.value()),
                           CreateChannel(node_plan, index, connections, account, *resources)));
  auto pack = [&](int actor, const internal::Install& install, const v1::Placement* placement) {
    WiredPart::Process process = Packer(node_plan, *resources, actor, install, placement).Pack();
    process.descriptors.keeper = resources;
    return process;
  };
  WiredPart wired;
  if (node_plan.has_feeder()) wired.feeder = pack(kClient, node_plan.feeder(), nullptr);
  for (const internal::NodePlan::Member& member : node_plan.members())
    wired.members.push_back(pack(member.actor(), member.install(), &member.placement()));
  return wired;
}

}  // namespace daglane::daemon
