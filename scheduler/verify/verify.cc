#include "scheduler/verify/verify.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/verify/deadlock.h"

namespace daglane::scheduler {
namespace {

constexpr int kNobody = -2;

template <class... Parts>
absl::Status Broken(const Parts&... parts) {
  return absl::InternalError(absl::StrCat(parts...));
}

bool Below(int index, int size) { return index >= 0 && index < size; }
bool IsEnd(const v1::Plan& plan, int actor) {
  return actor == kClient || Below(actor, plan.actors_size());
}
std::string ValueName(const v1::Plan& plan, int value) { return Quote(plan.values(value).name()); }

// The actor that makes each value.
std::vector<int> Makers(const v1::Plan& plan) {
  std::vector<int> makers;
  makers.reserve(plan.values_size());
  for (const v1::PlannedValue& value : plan.values()) {
    const bool fed = value.origin() == v1::PlannedValue::ORIGIN_INPUT ||
                     value.origin() == v1::PlannedValue::ORIGIN_START;
    makers.push_back(fed ? kClient : kNobody);
  }
  for (const v1::PlannedTask& task : plan.tasks()) {
    for (const int result : task.results()) makers[result] = task.actor();
  }
  return makers;
}

bool CanJoin(const v1::Plan& plan, v1::Transport transport, int writer, int reader) {
  if (writer == reader) return transport == v1::TRANSPORT_INTRA_PROCESS;
  switch (transport) {
    case v1::TRANSPORT_SHM:
      return NodeOf(plan, writer) == NodeOf(plan, reader);
    case v1::TRANSPORT_TCP:
      return NodeOf(plan, writer) != NodeOf(plan, reader);
    case v1::TRANSPORT_CUDA_IPC:
      return ShareGpu(plan, writer, reader);
    case v1::TRANSPORT_NCCL:
      return !GpuOf(plan, writer).empty() && !GpuOf(plan, reader).empty() &&
             !ShareGpu(plan, writer, reader);
    case v1::TRANSPORT_SUPPLIED:
      return writer != kClient && reader != kClient;
    default:
      return false;
  }
}

absl::Status VerifyCommunicators(const v1::Plan& plan) {
  absl::flat_hash_set<std::pair<int, int>> ranks;
  for (int i = 0; i < plan.communicators_size(); ++i) {
    absl::flat_hash_set<std::pair<std::string_view, std::string_view>> gpus;
    for (const int actor : plan.communicators(i).actors()) {
      if (!Below(actor, plan.actors_size()))
        return Broken("communicator ", i, " has an unknown actor");
      if (plan.communicators(i).backend() == v1::TRANSPORT_NCCL &&
          !gpus.emplace(NodeOf(plan, actor), GpuOf(plan, actor)).second) {
        return Broken("communicator ", i, " has two ranks on one GPU");
      }
      ranks.emplace(i, actor);
    }
  }
  for (const v1::Channel& channel : plan.channels()) {
    if (!IsRendezvous(channel.transport())) continue;
    if (!channel.has_communicator() || channel.readers_size() != 1 ||
        !ranks.contains({channel.communicator(), channel.writer()}) ||
        !ranks.contains({channel.communicator(), channel.readers(0)})) {
      return Broken("no communicator joins the two ends of ", ValueName(plan, channel.value()));
    }
  }
  return absl::OkStatus();
}

// Follows one program at a time, and notes in each vector the last actor to do a thing.
class ProgramChecker {
 public:
  explicit ProgramChecker(const v1::Plan& plan)
      : plan_(plan),
        may_receive_(plan.channels_size(), kNobody),
        made_(plan.values_size(), kNobody),
        made_in_step_(plan.values_size(), kNobody),
        received_(plan.values_size(), kNobody),
        sent_(plan.channels_size()),
        ran_(plan.tasks_size()),
        incoming_(plan.actors_size() + 1) {
    for (const v1::Channel& channel : plan.channels()) {
      sent_[channels_.size()] = IsOfGroup(channel);
      channels_.push_back({channel.value(), channel.writer()});
    }
    for (const v1::Edge& edge : plan.edges()) {
      if (edge.has_channel()) incoming_[edge.reader() + 1].push_back(edge.channel());
    }
  }

  absl::Status Check() {
    for (int actor = kClient; actor < plan_.actors_size(); ++actor) {
      RETURN_IF_ERROR(
          Within(absl::StrCat("the program of ", Quote(NameOf(plan_, actor))), Follow(actor)));
    }
    if (const auto task = std::ranges::find(ran_, false); task != ran_.end()) {
      return Broken("nobody runs ",
                    Quote(plan_.tasks(static_cast<int>(task - ran_.begin())).name()));
    }
    if (const auto unsent = std::ranges::find(sent_, false); unsent != sent_.end()) {
      return Broken("nobody sends ", Carried(static_cast<int>(unsent - sent_.begin())));
    }
    auto arrives = [&](int output) { return client_receives_.contains(output); };
    return std::ranges::all_of(plan_.outputs(), arrives)
               ? absl::OkStatus()
               : Broken("an output never reaches the client");
  }

 private:
  std::string Carried(int channel) const { return ValueName(plan_, channels_[channel].value); }

  absl::Status Follow(int actor) {
    const auto& steps = ProgramOf(plan_, actor).steps();
    if (actor != kClient && !steps.empty() && !steps[0].has_receive()) {
      return Broken("it starts without waiting for an execution");
    }
    for (const int channel : incoming_[actor + 1]) may_receive_[channel] = actor;
    last_call_ = -1;
    for (const v1::Step& step : steps) {
      RETURN_IF_ERROR(step.has_receive() ? Receive(actor, step.receive())
                      : step.has_send()  ? Send(actor, step.send())
                                         : Run(actor, step));
    }
    for (const int channel : incoming_[actor + 1]) {
      if (may_receive_[channel] == actor) return Broken("it never receives ", Carried(channel));
    }
    return absl::OkStatus();
  }

  absl::Status Receive(int actor, int channel) {
    if (!Below(channel, plan_.channels_size()) ||
        std::exchange(may_receive_[channel], kNobody) != actor) {
      return Broken("it receives from channel ", channel, " twice, or is not its reader");
    }
    received_[channels_[channel].value] = actor;
    if (actor == kClient) client_receives_.insert(channels_[channel].value);
    return absl::OkStatus();
  }

  absl::Status Send(int actor, int channel) {
    if (!Below(channel, plan_.channels_size()) || channels_[channel].writer != actor ||
        sent_[channel]) {
      return Broken("it sends to channel ", channel, " twice, or is not its writer");
    }
    if (actor != kClient && made_[channels_[channel].value] != actor) {
      return Broken("it sends ", Carried(channel), " before making it");
    }
    sent_[channel] = true;
    return absl::OkStatus();
  }

  absl::Status Run(int actor, const v1::Step& step) {
    if (!step.has_run() || !Below(step.num_fused(), plan_.tasks_size()))
      return Broken("it has a step that does nothing");
    for (const int index : TasksOf(step)) {
      RETURN_IF_ERROR(Run(actor, index, step.run()));
      if (step.num_fused() != 0 && !IsFusible(plan_.tasks(index)))
        return Broken("it fuses ", Quote(plan_.tasks(index).name()), ", which is no built-in op");
    }
    return absl::OkStatus();
  }

  // `step` is the first task of its step.
  absl::Status Run(int actor, int index, int step) {
    if (!Below(index, plan_.tasks_size()) || plan_.tasks(index).actor() != actor || ran_[index]) {
      return Broken("it runs task ", index, " twice, or is not its actor");
    }
    const v1::PlannedTask& task = plan_.tasks(index);
    for (const int arg : task.args()) {
      if (received_[arg] != actor && made_in_step_[arg] != step &&
          plan_.values(arg).origin() != v1::PlannedValue::ORIGIN_CONSTANT) {
        return Broken("it runs ", Quote(task.name()), " before receiving ", ValueName(plan_, arg));
      }
    }
    const int listed = plan_.values(task.results(0)).source();
    if (task.has_method() && std::exchange(last_call_, listed) > listed) {
      return Broken("it calls ", Quote(task.name()), " out of the order listed");
    }
    for (const int result : task.results()) {
      made_[result] = actor;
      made_in_step_[result] = step;
    }
    ran_[index] = true;
    return absl::OkStatus();
  }

  struct ChannelFacts {
    int value;
    int writer;
  };

  const v1::Plan& plan_;
  // A program visits channels in no useful order, and in a large plan this copy fits the cache.
  std::vector<ChannelFacts> channels_;
  std::vector<int> may_receive_;
  std::vector<int> made_;
  std::vector<int> made_in_step_;
  std::vector<int> received_;
  std::vector<bool> sent_;
  std::vector<bool> ran_;
  // The channels that each actor reads, after the client's.
  std::vector<std::vector<int>> incoming_;
  absl::flat_hash_set<int> client_receives_;
  int last_call_ = -1;
};

}  // namespace

absl::Status VerifyLowering(const v1::Plan& plan) {
  auto all_values = [&](const auto& list) {
    return std::ranges::all_of(list, [&](int value) { return Below(value, plan.values_size()); });
  };
  if (!all_values(plan.inputs()) || !all_values(plan.outputs())) {
    return Broken("an input or output is not a value");
  }
  std::vector<bool> made(plan.values_size());
  for (const v1::PlannedTask& task : plan.tasks()) {
    if (!Below(task.actor(), plan.actors_size()) || !all_values(task.args()) ||
        !all_values(task.results()) || task.results().empty()) {
      return Broken(Quote(task.name()), " has an unknown actor, argument or result");
    }
    for (const int result : task.results()) {
      if (made[result]) return Broken("two tasks make ", ValueName(plan, result));
      made[result] = true;
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyPlacement(const v1::Plan& plan) {
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, double> taken;
  for (const v1::Placement& actor : plan.actors()) {
    if (actor.node().empty()) return Broken(Quote(actor.name()), " has no node");
    for (const std::string& gpu : actor.gpus()) {
      double& share = taken[{actor.node(), gpu}];
      share += actor.gpu_share();
      if (share > 1 + 1e-9) {
        return Broken("more than all of GPU ", Quote(gpu), " is given out");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyShardings(const v1::Plan& plan) {
  for (const v1::Sharding& sharding : plan.shardings()) {
    const v1::MeshDef& mesh = sharding.mesh();
    if (mesh.has_memory_budget() && sharding.weight_bytes() > mesh.memory_budget())
      return Broken("the weights of mesh ", Quote(mesh.name()), " are over its budget");
  }
  return absl::OkStatus();
}

absl::Status VerifyEdges(const v1::Plan& plan) {
  const std::vector<int> makers = Makers(plan);
  for (const v1::Edge& edge : plan.edges()) {
    if (!Below(edge.value(), plan.values_size()) || !IsEnd(plan, edge.reader()) ||
        !IsEnd(plan, edge.writer()) || edge.writer() != makers[edge.value()]) {
      return Broken(
          "an edge has an unknown value or reader, or does not start where its value is made");
    }
    if (!CanJoin(plan, edge.transport(), edge.writer(), edge.reader())) {
      return Broken(TransportName(edge.transport()), " cannot carry ",
                    ValueName(plan, edge.value()), " from ", Quote(NameOf(plan, edge.writer())),
                    " to ", Quote(NameOf(plan, edge.reader())));
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyChannels(const v1::Plan& plan) {
  // A channel lists its readers in the order of their edges.
  std::vector<int> matched(plan.channels_size());
  for (const v1::Edge& edge : plan.edges()) {
    if (!edge.has_channel() && edge.transport() == v1::TRANSPORT_INTRA_PROCESS) continue;
    if (!edge.has_channel() || !Below(edge.channel(), plan.channels_size()))
      return Broken("an edge has no channel");
    const v1::Channel& channel = plan.channels(edge.channel());
    const int position = matched[edge.channel()]++;
    if (channel.value() != edge.value() || channel.writer() != edge.writer() ||
        channel.transport() != edge.transport() || position >= channel.readers_size() ||
        channel.readers(position) != edge.reader() ||
        NodeOf(plan, edge.reader()) != NodeOf(plan, channel.readers(0))) {
      return Broken("an edge of ", ValueName(plan, edge.value()), " does not match its channel");
    }
  }
  for (int i = 0; i < plan.channels_size(); ++i) {
    if (IsOfGroup(plan.channels(i))) continue;
    if (matched[i] == 0 || matched[i] != plan.channels(i).readers_size()) {
      return Broken("channel ", i, " has a reader without an edge, or no reader");
    }
  }
  return VerifyCommunicators(plan);
}

absl::Status VerifyGroups(const v1::Plan& plan) {
  // How many pairs of ranks each group's channels join.
  absl::flat_hash_map<int, int64_t> ways;
  for (const v1::Channel& channel : plan.channels()) {
    if (!IsOfGroup(channel)) continue;
    ways[channel.communicator()] += std::ranges::count_if(channel.readers(), [&](int reader) {
      return CanJoin(plan, channel.transport(), channel.writer(), reader);
    });
  }
  absl::flat_hash_map<int, std::vector<int>> present;
  for (const v1::PlannedTask& task : plan.tasks()) {
    if (task.has_meeting()) present[task.meeting().number()].push_back(task.actor());
  }
  for (const v1::PlannedTask& task : plan.tasks()) {
    const auto actors = task.has_meeting() ? present.extract(task.meeting().number())
                                           : decltype(present)::node_type();
    if (actors.empty()) continue;
    const v1::Meeting& meeting = task.meeting();
    const auto size = std::ssize(actors.mapped());
    for (const int index :
         {meeting.communicator(), meeting.has_nccl() ? meeting.nccl() : meeting.communicator()}) {
      if (!Below(index, plan.communicators_size()) ||
          !std::ranges::is_permutation(actors.mapped(), plan.communicators(index).actors()))
        return Broken("the meeting of ", Quote(task.name()), " lacks a rank, or has one too many");
    }
    if (ways[meeting.communicator()] != size * (size - 1))
      return Broken("not all ranks of ", Quote(task.name()), " can hear each other");
  }
  return VerifyCommunicators(plan);
}

absl::Status VerifyPrograms(const v1::Plan& plan) {
  if (plan.programs_size() != plan.actors_size()) return Broken("not every actor has one program");
  RETURN_IF_ERROR(ProgramChecker(plan).Check());
  return ProveNoDeadlock(plan);
}

absl::Status VerifySizes(const v1::Plan& plan) {
  for (const v1::Channel& channel : plan.channels()) {
    if (channel.depth() < 1 || channel.slot_bytes() < 0) {
      return Broken("the channel of ", ValueName(plan, channel.value()),
                    " has no room for a value");
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyPlan(const v1::Plan& plan) {
  for (const auto check : {VerifyLowering, VerifyPlacement, VerifyShardings, VerifyEdges,
                           VerifyChannels, VerifyGroups, VerifyPrograms, VerifySizes}) {
    RETURN_IF_ERROR(check(plan));
  }
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
