// The commands that make one call to a running daemon.
#include <iostream>
#include <thread>

#include "absl/strings/str_join.h"

#include "client/graph_handle.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/text_table.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "scheduler/format/plan_format.h"
#include "tools/cli/commands.h"
#include "tools/cli/stats_format.h"

namespace daglane::cli {
namespace {

using client::DaemonStub;

Value ActorToValue(const v1::ActorInfo& actor) {
  return Value::Map({{"name", actor.name()},
                     {"state", StateName(actor.state())},
                     {"node", actor.node()},
                     {"pid", actor.pid()},
                     {"restarts", actor.restarts()},
                     {"code", actor.code()},
                     {"failure", actor.failure()},
                     {"waiting", actor.waiting()}});
}

Value GraphToValue(const v1::GraphInfo& graph) {
  return Value::Map({{"name", graph.name()},
                     {"state", StateName(graph.state())},
                     {"published", graph.published()},
                     {"actors", ListOf(graph.actors(), ActorToValue)},
                     {"failure", graph.failure()},
                     {"holdup", graph.holdup()},
                     {"version", graph.version()},
                     {"draining_versions", graph.draining_versions()}});
}

std::string NoteOn(const v1::GraphInfo& graph) {
  std::string trouble = graph.failure() + graph.holdup();
  if (graph.version() <= 1) return trouble;
  return absl::StrCat("version ", graph.version(),
                      graph.draining_versions() == 0
                          ? ""
                          : absl::StrCat(", and ", graph.draining_versions(), " draining"),
                      trouble.empty() ? "" : ": ", trouble);
}

template <class Graphs>
std::string GraphTable(const Graphs& graphs) {
  std::vector<Row> rows = {{"GRAPH", "STATE", "OWNER", "ACTORS"}};
  for (const v1::GraphInfo& graph : graphs) {
    rows.push_back({graph.name(), std::string(StateName(graph.state())),
                    graph.published() ? "daemon" : "client", absl::StrCat(graph.actors_size()),
                    NoteOn(graph)});
  }
  return FormatTable(rows);
}

template <class Actors>
std::string ActorTable(const Actors& actors) {
  std::vector<Row> rows = {{"ACTOR", "STATE", "NODE", "PID", "RESTARTS", "CODE"}};
  for (const v1::ActorInfo& actor : actors) {
    rows.push_back({actor.name(), std::string(StateName(actor.state())), actor.node(),
                    absl::StrCat(actor.pid()), absl::StrCat(actor.restarts()),
                    actor.code().empty() ? "built-in ops" : actor.code(),
                    actor.failure() + actor.waiting()});
  }
  return FormatTable(rows);
}

absl::Status Print(const Flags& flags, const Value& json, std::string_view text) {
  std::cout << (flags.json ? WriteJson(json) + "\n" : text);
  return absl::OkStatus();
}

absl::Status FirstUnreachable(const v1::Cluster& cluster) {
  for (const v1::Node& node : cluster.nodes()) {
    if (!node.why_unreachable().empty()) return absl::UnavailableError(node.why_unreachable());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Cluster> AwaitCluster(const Flags& flags) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(flags.wait_seconds);
  while (true) {
    ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
    absl::StatusOr<v1::Cluster> cluster = rpc.GetCluster();
    absl::Status whole = cluster.ok() ? FirstUnreachable(*cluster) : cluster.status();
    if (whole.ok() || flags.wait_seconds == 0) return cluster;
    if (Clock::now() >= deadline) return whole;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

absl::Status Submit(const Flags& flags) {
  ASSIGN_OR_RETURN(client::GraphSource source, client::GraphSource::Load(flags.target));
  if (!IsUtf8(flags.name)) return BadArgument("--name must be UTF-8.");
  if (!flags.name.empty()) source.def.set_name(flags.name);
  ASSIGN_OR_RETURN(const auto session, client::Session::Open(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::SubmitResponse response,
                   client::GraphHandle::Submit(
                       *session, source, client::Publication{flags.replace, flags.drain_seconds}));
  std::cerr << scheduler::FormatWarnings(response.plan());
  return Print(flags, Value::Map({{"name", response.name()}, {"version", response.version()}}),
               Printable(response.name()) + "\n");
}

absl::Status Teardown(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(flags.target));
  return found.has_graph() ? rpc.Teardown(client::Target::Of(found.graph()), flags.kill_actors)
                           : rpc.KillActor(client::Target::Of(found.actor()), /*restart=*/false);
}

absl::Status List(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::ListResponse all, rpc.List());
  for (const std::string& warning : all.warnings())
    std::cerr << "daglane: warning: " << Printable(warning) << '\n';
  return Print(flags,
               Value::Map({{"graphs", ListOf(all.graphs(), GraphToValue)},
                           {"actors", ListOf(all.actors(), ActorToValue)}}),
               all.graphs().empty() && all.actors().empty()
                   ? "Nothing is running.\n"
                   : GraphTable(all.graphs()) + "\n" + ActorTable(all.actors()));
}

absl::Status Describe(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(flags.target));
  if (found.has_actor())
    return Print(flags, ActorToValue(found.actor()), ActorTable(std::span(&found.actor(), 1)));
  const Value graph = GraphToValue(found.graph());
  std::vector<Value::Entry> fields = graph.AsEntries();
  // One that has yet to be restored has no plan.
  fields.emplace_back("plan", found.has_plan() ? scheduler::PlanToValue(found.plan()) : Value());
  const bool has_stats = found.graph().has_stats();
  fields.emplace_back("stats", has_stats ? StatsToValue(found.graph().stats()) : Value());
  return Print(flags, Value::Map(fields),
               absl::StrCat(GraphTable(std::span(&found.graph(), 1)), "\n",
                            ActorTable(found.graph().actors()), "\n",
                            has_stats ? FormatStats(found.graph().stats()) + "\n" : "",
                            found.has_plan() ? scheduler::FormatPlanText(found.plan()) : ""));
}

absl::Status Ping(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  return rpc.Ping(kDefaultPeerTimeout);
}

absl::Status Nodes(const Flags& flags) {
  ASSIGN_OR_RETURN(const v1::Cluster cluster, AwaitCluster(flags));
  std::vector<Row> rows = {{"NODE", "ADDRESS", "GPUS"}};
  for (const v1::Node& node : cluster.nodes()) {
    rows.push_back({node.name(), node.address(),
                    !node.why_unreachable().empty() ? "unreachable: " + node.why_unreachable()
                    : node.gpus().empty()           ? "none: " + node.why_no_gpus()
                                                    : absl::StrJoin(node.gpus(), ", ")});
  }
  auto to_value = [](const v1::Node& node) {
    std::vector<Value::Entry> fields = {
        {"name", node.name()}, {"address", node.address()}, {"gpus", ListOf(node.gpus())}};
    if (!node.why_unreachable().empty()) fields.emplace_back("unreachable", node.why_unreachable());
    return Value::Map(fields);
  };
  return Print(flags, Value::Map({{"nodes", ListOf(cluster.nodes(), to_value)}}),
               FormatTable(rows));
}

}  // namespace daglane::cli
