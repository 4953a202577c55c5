#include "daemon/process_group/group_plan.h"

#include <algorithm>
#include <vector>

#include "core/base/limits.h"

namespace daglane::daemon {
namespace {

class GroupPlanner {
 public:
  GroupPlanner(const internal::GroupMessage::Plan& plan, const std::string& node,
               const std::map<std::string, std::string>& data_addresses)
      : plan_(plan), node_(node), data_addresses_(data_addresses) {}

  internal::NodePlan Plan() && {
    node_plan_.set_deployment(plan_.deployment());
    node_plan_.set_secret(plan_.secret());
    node_plan_.set_uses_tls(plan_.uses_tls());
    node_plan_.mutable_options()->set_max_inflight(1);
    std::map<std::string_view, std::vector<int>> by_node;
    std::vector<std::vector<int>> singly;
    for (int rank = 0; rank < plan_.ranks_size(); ++rank) {
      by_node[NodeOf(rank)].push_back(rank);
      singly.push_back({rank});
      for (int lane = 0; lane < kNumLanes && IsHere(rank); ++lane) AddMember(rank, lane);
    }
    std::vector<std::vector<int>> together;
    together.reserve(by_node.size());
    for (auto& [node, ranks] : by_node) together.push_back(std::move(ranks));
    AddLane(0, together);
    AddLane(1, singly);
    return std::move(node_plan_);
  }

 private:
  static constexpr int kNumLanes = 2;

  static int ActorOf(int rank, int lane) { return (rank * kNumLanes) + lane; }
  const std::string& NodeOf(int rank) const { return plan_.ranks(rank).node(); }
  bool IsHere(int rank) const { return NodeOf(rank) == node_; }

  void AddMember(int rank, int lane) {
    internal::NodePlan::Member& member = *node_plan_.add_members();
    member.set_actor(ActorOf(rank, lane));
    internal::Rank& place = *member.mutable_install()->add_ranks();
    place.set_rank(rank);
    for (const internal::GroupMessage::Join& peer : plan_.ranks())
      place.add_peers()->set_actor(peer.actor());
    places_[member.actor()] = &place;
  }

  // Each rank gets one channel to each audience, which all of that audience's other ranks read.
  void AddLane(int lane, const std::vector<std::vector<int>>& audiences) {
    for (int writer = 0; writer < plan_.ranks_size(); ++writer) {
      for (int audience = 0; audience < std::ssize(audiences); ++audience) {
        std::vector<int> readers = audiences[audience];
        if (std::erase(readers, writer) != 0) SetAudience(lane, writer, audience);
        const int index = num_channels_++;
        if (readers.empty() || !(IsHere(writer) || IsHere(readers[0]))) continue;
        AddChannel(index, lane, writer, readers);
        if (IsHere(writer)) (*places_[ActorOf(writer, lane)]->mutable_outgoing())[audience] = index;
        for (const int reader : readers) {
          if (IsHere(reader))
            places_[ActorOf(reader, lane)]->mutable_peers(writer)->set_channel(index);
        }
      }
    }
  }

  void SetAudience(int lane, int rank, int audience) {
    for (const auto& [actor, place] : places_) {
      if (actor % kNumLanes == lane) place->mutable_peers(rank)->set_node(audience);
    }
  }

  void AddChannel(int index, int lane, int writer, const std::vector<int>& readers) {
    internal::NodePlan::Channel& channel = (*node_plan_.mutable_channels())[index];
    channel.set_value("(process group)");
    channel.set_written_here(IsHere(writer));
    const std::string& other = NodeOf(IsHere(writer) ? readers[0] : writer);
    if (other != node_) channel.set_far_node(other);
    if (other > node_) channel.set_dial(data_addresses_.at(other));
    v1::Channel& planned = *channel.mutable_plan();
    planned.set_transport(other == node_ ? v1::TRANSPORT_SHM : v1::TRANSPORT_TCP);
    planned.set_writer(ActorOf(writer, lane));
    for (const int reader : readers) planned.add_readers(ActorOf(reader, lane));
    planned.set_depth(kGroupDepth);
    planned.set_slot_bytes(kGroupSlotBytes);
  }

  const internal::GroupMessage::Plan& plan_;
  const std::string& node_;
  const std::map<std::string, std::string>& data_addresses_;
  internal::NodePlan node_plan_;
  // For the members, by actor.
  std::map<int, internal::Rank*> places_;
  int num_channels_ = 0;
};

}  // namespace

internal::NodePlan PlanGroupOnNode(const internal::GroupMessage::Plan& plan,
                                   const std::string& node,
                                   const std::map<std::string, std::string>& data_addresses) {
  return GroupPlanner(plan, node, data_addresses).Plan();
}

}  // namespace daglane::daemon
