#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/base/text_table.h"
#include "core/value/proto_codec.h"
#include "scheduler/format/plan_format.h"
#include "scheduler/format/serving_text.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::scheduler {
namespace {

template <class Positions>
std::string ActorNames(const v1::Plan& plan, const Positions& actors) {
  return absl::StrJoin(actors, ", ",
                       [&](std::string* out, int actor) { *out += NameOf(plan, actor); });
}

std::vector<Row> Actors(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (const v1::Placement& actor : plan.actors()) {
    const std::string share = actor.gpus().empty() || actor.gpu_share() == 1
                                  ? ""
                                  : absl::StrCat(actor.gpu_share(), " of ");
    rows.push_back(
        {actor.name(), "node " + actor.node(), share + absl::StrJoin(actor.gpus(), ", ")});
  }
  return rows;
}

std::vector<Row> Edges(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (const v1::Edge& edge : plan.edges()) {
    const v1::PlannedValue& value = plan.values(edge.value());
    if (value.origin() == v1::PlannedValue::ORIGIN_START) continue;
    rows.push_back({value.name(),
                    absl::StrCat(NameOf(plan, edge.writer()), " -> ", NameOf(plan, edge.reader())),
                    std::string(TransportName(edge.transport())), edge.reason()});
  }
  return rows;
}

std::vector<Row> Channels(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (const v1::Channel& channel : plan.channels()) {
    if (channel.transport() == v1::TRANSPORT_INTRA_PROCESS) continue;
    const v1::PlannedValue& value = plan.values(channel.value());
    rows.push_back(
        {value.name(),
         absl::StrCat(NameOf(plan, channel.writer()), " -> ", ActorNames(plan, channel.readers())),
         std::string(TransportName(channel.transport())),
         absl::StrCat(channel.depth(), " x ", FormatBytes(channel.slot_bytes())),
         TypeFromProto(value).ToString()});
  }
  return rows;
}

std::vector<Row> Communicators(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (const v1::Communicator& communicator : plan.communicators()) {
    rows.push_back({std::string(TransportName(communicator.backend())),
                    ActorNames(plan, communicator.actors())});
  }
  return rows;
}

// One for each meeting, whose tasks are side by side.
std::vector<Row> Meetings(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (int last = -1; const v1::PlannedTask& task : plan.tasks()) {
    if (!task.has_meeting()) continue;
    const v1::Meeting& meeting = task.meeting();
    if (std::exchange(last, meeting.number()) == meeting.number()) {
      absl::StrAppend(rows.back().data(), ", ", task.name());
      continue;
    }
    rows.push_back({task.name(), task.has_op() ? task.op() : "calls",
                    ActorNames(plan, plan.communicators(meeting.communicator()).actors()),
                    std::string(TransportName(BackendOf(plan, meeting))), meeting.reason()});
  }
  return rows;
}

std::vector<Row> Folds(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (const v1::PlannedTask& task : plan.tasks()) {
    if (!task.has_fold()) continue;
    auto name_of = [&](std::string* out, int value) { *out += plan.values(value).name(); };
    rows.push_back({task.name(),
                    absl::StrCat(task.fold().is_root() ? task.op() : "partly", " by ",
                                 task.fold().reducer().name()),
                    absl::StrCat("on ", NameOf(plan, task.actor()), " (node ",
                                 NodeOf(plan, task.actor()), ")"),
                    "<- " + absl::StrJoin(task.args(), ", ", name_of)});
  }
  return rows;
}

std::vector<Row> Serving(const v1::Plan& plan) {
  std::vector<Row> rows;
  auto add = [&](const std::string& subject, const std::vector<std::string>& phrases) {
    if (!phrases.empty()) rows.push_back({subject, absl::StrJoin(phrases, ", ")});
  };
  add("the graph", ServingPhrases(plan));
  for (const v1::Placement& actor : plan.actors())
    add("actor " + actor.name(), ServingPhrases(plan, actor));
  for (const v1::PlannedTask& task : plan.tasks())
    add("task " + task.name(), ServingPhrases(plan, task));
  return rows;
}

// The tasks of one step.
std::string JoinedTaskNames(const v1::Plan& plan, const v1::Step& step) {
  std::string names;
  for (const int index : TasksOf(step)) {
    const v1::PlannedTask& task = plan.tasks(index);
    absl::StrAppend(&names, names.empty() ? "" : task.chained() ? " & " : ", ", task.name());
  }
  return names;
}

std::vector<Row> Partitions(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (int actor = 0; actor < plan.actors_size(); ++actor) {
    for (const v1::Step& step : plan.programs(actor).steps()) {
      if (step.has_run() && IsFusible(plan.tasks(step.run())))
        rows.push_back({plan.actors(actor).name(), JoinedTaskNames(plan, step)});
    }
  }
  return rows;
}

std::string Microseconds(double seconds) { return absl::StrFormat("%.1f us", seconds * 1e6); }

std::vector<Row> Choices(const v1::Sharding& sharding) {
  std::vector<Row> rows;
  for (const v1::Sharding::Choice& choice : sharding.choices()) {
    rows.push_back({choice.task(), choice.strategy(), Microseconds(choice.seconds()),
                    FormatBytes(choice.weight_bytes()),
                    absl::StrJoin(choice.args(), " ") + " -> " + choice.result()});
    for (const v1::Sharding::Transfer& step : choice.transfers()) {
      rows.push_back(
          {"", "  " + step.op(), "", "",
           absl::StrCat(step.value(), " from ", step.from(), " to ", step.to(),
                        step.bytes() == 0 ? "" : ", receiving " + FormatBytes(step.bytes()))});
    }
    for (const std::string& why : choice.dropped()) rows.push_back({"", "  dropped", "", "", why});
  }
  return rows;
}

std::vector<Row> Programs(const v1::Plan& plan) {
  std::vector<Row> rows;
  for (int actor = 0; actor < plan.actors_size(); ++actor) {
    std::vector<std::string> steps;
    for (const v1::Step& step : plan.programs(actor).steps()) {
      if (step.has_run()) {
        steps.push_back("run " + JoinedTaskNames(plan, step));
        continue;
      }
      const v1::Channel& channel = plan.channels(ChannelOf(step));
      if (channel.transport() == v1::TRANSPORT_INTRA_PROCESS) continue;
      steps.push_back((step.has_send() ? "send " : "receive ") +
                      plan.values(channel.value()).name());
    }
    rows.push_back({plan.actors(actor).name(), absl::StrJoin(steps, "; ")});
  }
  return rows;
}

std::string Section(std::string_view title, const std::vector<Row>& rows) {
  return rows.empty() ? "" : absl::StrCat("\n", title, "\n", FormatTable(rows, "  "));
}

std::string Meshes(const v1::Plan& plan) {
  std::string text;
  for (const v1::Sharding& sharding : plan.shardings()) {
    const v1::MeshDef& mesh = sharding.mesh();
    text +=
        Section(absl::StrCat("Mesh ", Quote(mesh.name()), " (", absl::StrJoin(mesh.shape(), " x "),
                             "): ", Microseconds(sharding.seconds()), " predicted",
                             sharding.is_optimal() ? "" : ", the best of those tried",
                             "; each actor holds ", FormatBytes(sharding.weight_bytes()),
                             " of weights and receives ", FormatBytes(sharding.received_bytes())),
                Choices(sharding));
  }
  return text;
}

}  // namespace

std::string FormatPlanText(const v1::Plan& plan) {
  return absl::StrCat("Plan of ", Quote(plan.name()), ": ", Count(plan.tasks_size(), "task"),
                      " on ", Count(plan.actors_size(), "actor"), ", with up to ",
                      Count(plan.options().max_inflight(), "execution"), " in flight\n",
                      Section("Actors", Actors(plan)), Section("Serving", Serving(plan)),
                      Meshes(plan), Section("Edges", Edges(plan)),
                      Section("Channels", Channels(plan)),
                      Section("Communicators", Communicators(plan)),
                      Section("Collectives", Meetings(plan)), Section("Folds", Folds(plan)),
                      Section("Partitions", Partitions(plan)), Section("Programs", Programs(plan)));
}

std::string FormatWarnings(const v1::Plan& plan) {
  std::string text;
  for (const std::string& warning : plan.warnings())
    absl::StrAppend(&text, "daglane: warning: ", warning, "\n");
  return text;
}

}  // namespace daglane::scheduler
