#include "core/base/status.h"
#include "scheduler/passes/passes.h"
#include "scheduler/verify/deadlock.h"

namespace daglane::scheduler {

absl::Status CheckServingRanks(const ValidatedGraph& /*graph*/, const Environment& /*environment*/,
                               v1::Plan& plan) {
  const std::optional<Hazard> hazard = FindServingHazard(plan);
  if (!hazard) return absl::OkStatus();
  const v1::PlannedValue& value = plan.values(hazard->value);
  return BadGraph(ItemPath("tasks", value.source()),
                  "the graph batches, streams or lets executions overtake each other, and so could "
                  "deadlock: ",
                  hazard->cause);
}

}  // namespace daglane::scheduler
