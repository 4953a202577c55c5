#include "scheduler/compile.h"

#include <array>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "scheduler/passes/passes.h"
#include "scheduler/validate/check_fields.h"
#include "scheduler/validate/expand_replicas.h"
#include "scheduler/validate/resolve_names.h"
#include "scheduler/validate/validate.h"
#include "scheduler/verify/verify.h"

namespace daglane::scheduler {
namespace {

struct Pass {
  std::string_view name;
  absl::FunctionRef<absl::Status(ValidatedGraph&, const Environment&, v1::Plan&)> run;
  // What must hold of the part of the plan that it fills in, if it fills in any.
  absl::Status (*verify)(const v1::Plan&);
};

std::array<Pass, 13> Passes() {
  return {{
      {"place actors", PlaceActors, VerifyPlacement},
      {"shard", Shard, VerifyShardings},
      {"place ops", PlaceOps, nullptr},
      {"build reduction trees", BuildReductionTrees, nullptr},
      {"plan serving", PlanServing, nullptr},
      {"fuse", Fuse, nullptr},
      {"lower to plan", LowerToPlan, VerifyLowering},
      {"resolve transports", ResolveTransports, VerifyEdges},
      {"assign channels", AssignChannels, VerifyChannels},
      {"form groups", FormGroups, VerifyGroups},
      {"check serving ranks", CheckServingRanks, nullptr},
      {"schedule", Schedule, VerifyPrograms},
      {"size channels", SizeChannels, VerifySizes},
  }};
}

}  // namespace

absl::StatusOr<v1::Plan> Compile(const v1::GraphDef& def, const Environment& environment) {
  RETURN_IF_ERROR(CheckCluster(environment.cluster));
  ASSIGN_OR_RETURN(const std::optional<v1::GraphDef> expanded, ExpandReplicas(def, environment));
  // Its author cannot name what the expansion has added.
  if (expanded) RETURN_IF_ERROR(ResolveNames(def).status());
  ASSIGN_OR_RETURN(ValidatedGraph graph, Validate(expanded ? *expanded : def, environment));
  v1::Plan plan;
  for (const Pass& pass : Passes()) {
    RETURN_IF_ERROR(pass.run(graph, environment, plan));
    if (pass.verify == nullptr) continue;
    RETURN_IF_ERROR(
        Within(absl::StrCat("the pass '", pass.name, "' broke the plan"), pass.verify(plan)));
  }
  return plan;
}

void AddDefaultActor(v1::GraphDef& def) {
  if (def.actors().empty()) def.add_actors()->set_name("ops");
}

absl::StatusOr<v1::Placement> PlaceActor(const v1::ActorDef& actor,
                                         const Environment& environment) {
  if (actor.has_existing()) return BadGraph("existing", "only a graph can use an existing actor.");
  RETURN_IF_ERROR(CheckActor(actor, ""));
  v1::GraphDef def;
  *def.add_actors() = actor;
  const ValidatedGraph graph{.def = &def, .is_lone_actor = true};
  v1::Plan plan;
  RETURN_IF_ERROR(PlaceActors(graph, environment, plan));
  return plan.actors(0);
}

}  // namespace daglane::scheduler
