#include "tests/scheduler/compile_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/graph_file/message_loader.h"
#include "scheduler/compile.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::testing {

using client::Document;

v1::GraphDef ParseGraph(std::string_view graph) {
  v1::GraphDef def;
  Must(LoadMessage(Must(Document::Parse("g.yaml", graph)), def));
  return def;
}

scheduler::Environment ParseCluster(std::string_view cluster) {
  scheduler::Environment environment;
  Must(LoadMessage(Must(Document::Parse("cluster.yaml", cluster)), environment.cluster));
  return environment;
}

absl::StatusOr<v1::Plan> CompileText(std::string_view graph, std::string_view cluster) {
  ASSIGN_OR_RETURN(const Document document, Document::Parse("g.yaml", graph));
  v1::GraphDef def;
  RETURN_IF_ERROR(LoadMessage(document, def));
  absl::StatusOr<v1::Plan> plan = scheduler::Compile(def, ParseCluster(cluster));
  if (!plan.ok()) return document.Locate(plan.status());
  return plan;
}

std::string ShowPlacement(const v1::Plan& plan) {
  return absl::StrJoin(plan.actors(), " ", [](std::string* out, const v1::Placement& actor) {
    absl::StrAppend(out, actor.name(), "=", actor.node(), actor.gpus().empty() ? "" : ":",
                    absl::StrJoin(actor.gpus(), ""));
  });
}

std::string ShowEdges(const v1::Plan& plan) {
  return absl::StrJoin(plan.edges(), " ", [&](std::string* out, const v1::Edge& edge) {
    absl::StrAppend(out, plan.values(edge.value()).name(), ">",
                    scheduler::NameOf(plan, edge.reader()), ":",
                    scheduler::TransportName(edge.transport()));
  });
}

std::string ShowProgram(const v1::Plan& plan, int actor) {
  return absl::StrJoin(
      scheduler::ProgramOf(plan, actor).steps(), " ", [&](std::string* out, const v1::Step& step) {
        if (step.has_run()) {
          for (const int index : scheduler::TasksOf(step)) {
            const v1::PlannedTask& task = plan.tasks(index);
            absl::StrAppend(out,
                            index == step.run() ? ""
                            : task.chained()    ? "*"
                                                : "+",
                            task.name());
          }
          return;
        }
        absl::StrAppend(out, step.has_send() ? ">" : "<",
                        plan.values(plan.channels(scheduler::ChannelOf(step)).value()).name());
      });
}

}  // namespace daglane::testing
