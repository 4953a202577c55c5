// `daglane plan`.
#include <iostream>

#include "core/base/status.h"
#include "core/graph_file/graph_file.h"
#include "core/value/json_writer.h"
#include "daemon/node/hardware.h"
#include "scheduler/compile.h"
#include "scheduler/format/plan_format.h"
#include "scheduler/validate/check_fields.h"
#include "tools/cli/commands.h"

namespace daglane::cli {
namespace {

absl::StatusOr<v1::Cluster> LoadCluster(const std::string& path) {
  if (path.empty()) return daemon::LocalCluster();
  v1::Cluster cluster;
  ASSIGN_OR_RETURN(const client::Document document, client::LoadFile(path, cluster));
  RETURN_IF_ERROR(document.Locate(scheduler::CheckCluster(cluster)));
  return cluster;
}

absl::StatusOr<v1::Plan> Compile(v1::GraphDef def, v1::Cluster cluster) {
  scheduler::AddDefaultActor(def);
  scheduler::Environment environment{.cluster = std::move(cluster)};
  ASSIGN_OR_RETURN(environment.file_types,
                   client::InspectConstantFiles(def, /*skip_missing=*/true));
  // No daemon is asked where the existing actors run, so they are taken to be beside the client.
  for (const v1::ActorDef& actor : def.actors()) {
    if (!actor.has_existing()) continue;
    v1::Placement& resident = environment.residents.emplace_back();
    resident.set_name(actor.existing());
    resident.set_node(environment.cluster.nodes(0).name());
  }
  return scheduler::Compile(def, environment);
}

}  // namespace

absl::Status Plan(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::GraphSource source, client::GraphSource::Load(flags.target));
  ASSIGN_OR_RETURN(v1::Cluster cluster, LoadCluster(flags.cluster_file));
  const absl::StatusOr<v1::Plan> plan = Compile(source.def, std::move(cluster));
  if (!plan.ok()) return source.Locate(plan.status());
  std::cout << (flags.format == "json"      ? WriteJson(scheduler::PlanToValue(*plan)) + "\n"
                : flags.format == "dot"     ? scheduler::FormatPlanDot(*plan)
                : flags.format == "mermaid" ? scheduler::FormatPlanMermaid(*plan)
                                            : scheduler::FormatPlanText(*plan));
  std::cerr << scheduler::FormatWarnings(*plan);
  return absl::OkStatus();
}

}  // namespace daglane::cli
