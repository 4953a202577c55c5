// Readers on one node share a channel in host memory, so a value is written once for each node. A
// channel between GPUs, or through a communicator, has one reader. So has a channel to a replica,
// which must be woken only for its own executions.
#include "absl/container/flat_hash_map.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

class Communicators {
 public:
  explicit Communicators(v1::Plan& plan) : plan_(plan) {}

  // The first NCCL communicator where neither actor's GPU has another's rank.
  int Connect(int a, int b) {
    const auto [known, is_new] = by_pair_.emplace(std::minmax(a, b), 0);
    int& index = known->second;
    if (!is_new) return index;
    while (!Admits(index, a) || !Admits(index, b)) ++index;
    if (index == plan_.communicators_size())
      plan_.add_communicators()->set_backend(v1::TRANSPORT_NCCL);
    for (const int actor : {a, b}) {
      if (ranks_.emplace(RankKeyOf(index, actor), actor).second) {
        plan_.mutable_communicators(index)->add_actors(actor);
      }
    }
    return index;
  }

 private:
  // A communicator, a node and a GPU.
  using RankKey = std::tuple<int, std::string_view, std::string_view>;

  RankKey RankKeyOf(int index, int actor) const {
    return {index, NodeOf(plan_, actor), GpuOf(plan_, actor)};
  }

  bool Admits(int index, int actor) const {
    if (index == plan_.communicators_size()) return true;
    if (plan_.communicators(index).backend() != v1::TRANSPORT_NCCL) return false;
    const auto holder = ranks_.find(RankKeyOf(index, actor));
    return holder == ranks_.end() || holder->second == actor;
  }

  v1::Plan& plan_;
  absl::flat_hash_map<RankKey, int> ranks_;
  absl::flat_hash_map<std::pair<int, int>, int> by_pair_;
};

}  // namespace

int SuppliedCommunicator(const ValidatedGraph& graph, int source, v1::Plan& plan) {
  for (int index = 0; index < plan.communicators_size(); ++index) {
    const v1::Communicator& known = plan.communicators(index);
    if (known.backend() == v1::TRANSPORT_SUPPLIED && known.source() == source) return index;
  }
  v1::Communicator& communicator = *plan.add_communicators();
  communicator.set_backend(v1::TRANSPORT_SUPPLIED);
  communicator.mutable_actors()->Assign(graph.communicators[source].begin(),
                                        graph.communicators[source].end());
  communicator.set_source(source);
  return plan.communicators_size() - 1;
}

absl::Status AssignChannels(const ValidatedGraph& graph, const Environment& /*environment*/,
                            v1::Plan& plan) {
  Communicators communicators(plan);
  // The host channels of the current value, by their readers' node. A value's edges are adjacent.
  absl::flat_hash_map<std::string_view, int> host_channels;
  int value = -1;
  for (v1::Edge& edge : *plan.mutable_edges()) {
    if (std::exchange(value, edge.value()) != edge.value()) host_channels.clear();
    if (edge.writer() == edge.reader() && graph.values[value].stays_in_partition) continue;
    int index = plan.channels_size();
    if ((edge.transport() == v1::TRANSPORT_SHM || edge.transport() == v1::TRANSPORT_TCP) &&
        !IsReplica(plan, edge.reader())) {
      index = host_channels.emplace(NodeOf(plan, edge.reader()), index).first->second;
    }
    if (index == plan.channels_size()) {
      v1::Channel& channel = *plan.add_channels();
      channel.set_value(edge.value());
      channel.set_transport(edge.transport());
      channel.set_writer(edge.writer());
      if (edge.transport() == v1::TRANSPORT_NCCL) {
        channel.set_communicator(communicators.Connect(edge.writer(), edge.reader()));
      } else if (edge.transport() == v1::TRANSPORT_SUPPLIED) {
        const int source = *graph.values[edge.value()].communicator;
        channel.set_communicator(SuppliedCommunicator(graph, source, plan));
      }
    }
    plan.mutable_channels(index)->add_readers(edge.reader());
    edge.set_channel(index);
  }
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
