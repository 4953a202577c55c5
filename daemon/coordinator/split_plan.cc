#include "daemon/coordinator/split_plan.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::daemon {
namespace {

// The name by which the daemons know an actor. Two versions of a graph may run at once.
std::string FullName(const internal::NodePlan& graph, const v1::ActorDef& actor) {
  if (actor.has_existing()) return actor.existing();
  return absl::StrCat(graph.name(), graph.version() > 1 ? absl::StrCat(":v", graph.version()) : "",
                      "/", actor.name());
}

class Cutter {
 public:
  Cutter(const v1::GraphDef& def, const v1::Plan& plan, const internal::NodePlan& common)
      : def_(def), plan_(plan), common_(common) {
    for (const v1::Sharding& sharding : plan.shardings())
      on_mesh_.insert(sharding.mesh().actors().begin(), sharding.mesh().actors().end());
  }

  std::vector<NamedNodePlan> Cut(
      const std::function<std::string(std::string_view)>& data_address) && {
    Fill(kClient, *NodePlanOf(kClient).mutable_feeder());
    for (int actor = 0; actor < plan_.actors_size(); ++actor) AddMember(actor);
    for (int index = 0; index < plan_.communicators_size(); ++index) AddRanks(index);
    std::vector<std::string> addresses(node_plans_.size());
    for (size_t i = 1; i < node_plans_.size(); ++i)
      addresses[i] = data_address(node_plans_[i].node);
    for (int index = 0; index < plan_.channels_size(); ++index) AddChannel(index, addresses);
    return std::move(node_plans_);
  }

 private:
  size_t PositionOf(int actor) {
    const std::string_view node = scheduler::NodeOf(plan_, actor);
    const auto [found, is_new] = positions_.emplace(node, node_plans_.size());
    if (is_new) node_plans_.push_back({std::string(node), common_});
    return found->second;
  }

  internal::NodePlan& NodePlanOf(int actor) { return node_plans_[PositionOf(actor)].node_plan; }

  void AddMember(int actor) {
    internal::NodePlan::Member& member = *NodePlanOf(actor).add_members();
    member.set_actor(actor);
    *member.mutable_def() = def_.actors(actor);
    // The actors of a mesh compute at the same time, and their threads would fight for the cores.
    if (on_mesh_.contains(member.def().name()) && !member.def().has_existing())
      member.mutable_def()->mutable_runtime_env()->mutable_env_vars()->try_emplace(
          "OMP_NUM_THREADS", "1");
    *member.mutable_placement() = plan_.actors(actor);
    member.mutable_placement()->set_name(FullName(common_, member.def()));
    installs_.push_back(member.mutable_install());
    Fill(actor, *installs_.back());
  }

  void Fill(int actor, internal::Install& install) const {
    install.set_deployment(common_.deployment());
    install.set_actor(scheduler::NameOf(plan_, actor));
    install.set_position(actor);
    install.set_graph(common_.name());
    install.set_instance(common_.instance());
    install.set_max_inflight(plan_.options().max_inflight());
    install.set_is_serving(plan_.is_serving());
    install.set_order(plan_.options().order());
    install.set_has_skips(has_skips_);
    install.set_needs_planned_latest(plan_.has_steps() ||
                                     (common_.is_published() && !plan_.is_serving()));
    *install.mutable_program() = scheduler::ProgramOf(plan_, actor);
    for (const v1::Step& step : install.program().steps()) {
      if (step.has_run()) {
        for (const int task : scheduler::TasksOf(step)) AddTask(task, install);
      } else {
        const int channel = scheduler::ChannelOf(step);
        const v1::Channel& planned = plan_.channels(channel);
        (*install.mutable_channel_values())[channel] = planned.value();
        const int other = step.has_send() ? planned.readers(0) : planned.writer();
        if (scheduler::IsReplica(plan_, other))
          (*install.mutable_channel_replicas())[channel] = plan_.actors(other).replica();
      }
    }
  }

  void AddTask(int index, internal::Install& install) const {
    const v1::PlannedTask& task = (*install.mutable_tasks())[index] = plan_.tasks(index);
    for (const int result : task.results())
      (*install.mutable_values())[result] = plan_.values(result);
    for (const int arg : task.args()) {
      const v1::PlannedValue& value = plan_.values(arg);
      if (value.once() || task.op() == "linear") (*install.mutable_values())[arg] = value;
      if (value.origin() != v1::PlannedValue::ORIGIN_CONSTANT || install.constants().contains(arg))
        continue;
      (*install.mutable_values())[arg] = value;
      (*install.mutable_constants())[arg] = def_.constants(value.source());
    }
  }

  void AddRanks(int index) {
    const v1::Communicator& communicator = plan_.communicators(index);
    google::protobuf::RepeatedPtrField<internal::Rank::Peer> peers;
    absl::flat_hash_map<std::string_view, int> nodes;
    for (const int actor : communicator.actors()) {
      if (scheduler::IsRendezvous(communicator.backend())) break;
      internal::Rank::Peer& peer = *peers.Add();
      peer.set_actor(scheduler::NameOf(plan_, actor));
      peer.set_node(nodes.emplace(scheduler::NodeOf(plan_, actor), nodes.size()).first->second);
    }
    for (int position = 0; position < communicator.actors_size(); ++position) {
      const int actor = communicator.actors(position);
      internal::Rank& rank = *(ranks_[{index, actor}] = installs_[actor]->add_ranks());
      *rank.mutable_peers() = peers;
      rank.set_communicator(index);
      rank.set_backend(communicator.backend());
      rank.set_rank(position);
      rank.set_size(communicator.actors_size());
      if (communicator.backend() == v1::TRANSPORT_SUPPLIED)
        *rank.mutable_pickled() = def_.communicators(communicator.source()).pickled();
    }
  }

  // All of a channel's readers are on one node.
  void AddChannel(int index, std::span<const std::string> addresses) {
    const v1::Channel& planned = plan_.channels(index);
    const size_t from = PositionOf(planned.writer());
    const size_t to = PositionOf(planned.readers(0));
    auto add_at = [&](size_t here, size_t there) {
      internal::NodePlan::Channel& channel =
          (*node_plans_[here].node_plan.mutable_channels())[index];
      *channel.mutable_plan() = planned;
      channel.set_value(plan_.values(planned.value()).name());
      channel.set_device(plan_.values(planned.value()).hint().device());
      channel.set_written_here(here == from);
      if (here != there) channel.set_far_node(node_plans_[there].node);
      if (here < there) channel.set_dial(addresses[there]);
      if (!planned.has_communicator()) return;
      channel.set_writer_rank(ranks_.at({planned.communicator(), planned.writer()})->rank());
      channel.set_reader_rank(ranks_.at({planned.communicator(), planned.readers(0)})->rank());
    };
    add_at(from, to);
    if (from != to) add_at(to, from);
    if (!scheduler::IsOfGroup(planned)) return;
    internal::Rank& writer = *ranks_.at({planned.communicator(), planned.writer()});
    for (const int actor : planned.readers()) {
      internal::Rank& reader = *ranks_.at({planned.communicator(), actor});
      reader.mutable_peers(writer.rank())->set_channel(index);
      (*writer.mutable_outgoing())[writer.peers(reader.rank()).node()] = index;
    }
  }

  const v1::GraphDef& def_;
  const v1::Plan& plan_;
  const internal::NodePlan& common_;
  // Any method may return a skip, and so skip those that take its result.
  const bool has_skips_ = std::ranges::any_of(plan_.tasks(), [this](const v1::PlannedTask& task) {
    auto is_result = [this](int arg) {
      return plan_.values(arg).origin() == v1::PlannedValue::ORIGIN_TASK;
    };
    return task.latest() || task.control() == v1::PlannedTask::CONTROL_CONDITION ||
           (task.has_method() && std::ranges::any_of(task.args(), is_result));
  });
  absl::flat_hash_set<std::string_view> on_mesh_;
  std::vector<NamedNodePlan> node_plans_;
  absl::flat_hash_map<std::string_view, size_t> positions_;
  // By actor. A repeated field's messages stay where they are when it moves.
  std::vector<internal::Install*> installs_;
  // By communicator and actor.
  absl::flat_hash_map<std::pair<int, int>, internal::Rank*> ranks_;
};

}  // namespace

std::vector<NamedNodePlan> SplitPlan(
    const v1::GraphDef& def, const v1::Plan& plan, const internal::NodePlan& common,
    const std::function<std::string(std::string_view)>& data_address) {
  return Cutter(def, plan, common).Cut(data_address);
}

}  // namespace daglane::daemon
