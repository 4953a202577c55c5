#include "daemon/coordinator/failure_errors.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

// Empty if it has none.
std::string FirstTaskOf(const v1::Plan& plan, int actor) {
  const auto task = std::ranges::find(plan.tasks(), actor, &v1::PlannedTask::actor);
  return task == plan.tasks().end() ? "" : task->name();
}

}  // namespace

Value FailureError(const v1::Plan& plan, const internal::Report::Death& death) {
  const v1::Placement& actor = plan.actors(death.actor());
  const bool in_task = death.has_task() && death.task() >= 0 && death.task() < plan.tasks_size();
  const std::string task =
      in_task ? plan.tasks(death.task()).name() : FirstTaskOf(plan, death.actor());
  return PackError({.code = ErrorCode::kActorDied,
                    .message = absl::StrCat(
                        "actor ", Quote(actor.name()), " (node ", Printable(actor.node()), ")",
                        in_task        ? " died in task " + Quote(task)
                        : task.empty() ? " died"
                                       : ", which runs task " + Quote(task) + ", died",
                        ": ", death.cause()),
                    .task = task,
                    .actor = actor.name(),
                    .node = actor.node(),
                    .traceback = death.last_output()});
}

Value FailureError(const v1::Plan& plan, const internal::Report::Loss& loss) {
  ErrorInfo error{.code = ErrorCode::kUnavailable,
                  .message = "lost node " + Quote(loss.node()),
                  .node = loss.node()};
  const auto actor = std::ranges::find(plan.actors(), loss.node(), &v1::Placement::node);
  if (actor != plan.actors().end()) {
    error.actor = actor->name();
    error.task = FirstTaskOf(plan, static_cast<int>(actor - plan.actors().begin()));
    absl::StrAppend(&error.message, ", where actor ", Quote(error.actor), " runs",
                    error.task.empty() ? "" : " task " + Quote(error.task));
  }
  absl::StrAppend(&error.message, ": ", loss.cause());
  return PackError(error);
}

}  // namespace daglane::daemon
