#include "client/format/listing_format.h"

#include "absl/strings/str_cat.h"
#include "client/format/stats_format.h"
#include "core/base/text_table.h"
#include "core/value/list_of.h"
#include "scheduler/format/plan_format.h"

namespace daglane::client {
namespace {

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

}  // namespace

std::string FormatListing(const v1::ListResponse& all) {
  if (all.graphs().empty() && all.actors().empty()) return "Nothing is running.\n";
  return GraphTable(all.graphs()) + "\n" + ActorTable(all.actors());
}

Value ListingToValue(const v1::ListResponse& all) {
  return Value::Map({{"graphs", ListOf(all.graphs(), GraphToValue)},
                     {"actors", ListOf(all.actors(), ActorToValue)}});
}

std::string FormatDescription(const v1::DescribeResponse& found) {
  if (found.has_actor()) return ActorTable(std::span(&found.actor(), 1));
  const v1::GraphInfo& graph = found.graph();
  // One that has yet to be restored has no plan.
  return absl::StrCat(GraphTable(std::span(&graph, 1)), "\n", ActorTable(graph.actors()), "\n",
                      graph.has_stats() ? FormatStats(graph.stats()) + "\n" : "",
                      found.has_plan() ? scheduler::FormatPlanText(found.plan()) : "");
}

Value DescriptionToValue(const v1::DescribeResponse& found) {
  if (found.has_actor()) return ActorToValue(found.actor());
  const Value graph = GraphToValue(found.graph());
  std::vector<Value::Entry> fields = graph.AsEntries();
  fields.emplace_back("plan", found.has_plan() ? scheduler::PlanToValue(found.plan()) : Value());
  fields.emplace_back("stats",
                      found.graph().has_stats() ? StatsToValue(found.graph().stats()) : Value());
  return Value::Map(fields);
}

}  // namespace daglane::client
