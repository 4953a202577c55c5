#include "scheduler/format/serving_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::scheduler {

std::vector<std::string> ServingPhrases(const v1::Plan& plan, const v1::PlannedTask& task) {
  std::vector<std::string> phrases;
  if (task.control() == v1::PlannedTask::CONTROL_CONDITION)
    phrases.push_back("when " + plan.values(*task.args().rbegin()).name());
  if (task.batch() != 0) phrases.push_back(absl::StrCat("batches of up to ", task.batch()));
  if (task.max_wait_seconds() != 0)
    phrases.push_back(absl::StrCat("waits ", task.max_wait_seconds(), " s for more"));
  if (task.latest()) phrases.emplace_back("latest only");
  if (task.generator()) phrases.emplace_back("generator");
  return phrases;
}

std::vector<std::string> ServingPhrases(const v1::Plan& plan, const v1::Placement& actor) {
  std::vector<std::string> phrases;
  auto is_of_its_set = [&](const v1::Placement& other) {
    return other.has_replica() && other.replica().set() == actor.replica().set();
  };
  if (actor.has_replica())
    phrases.push_back(
        absl::StrCat("one of ", std::ranges::count_if(plan.actors(), is_of_its_set), " replicas"));
  if (actor.max_concurrency() > 1)
    phrases.push_back(absl::StrCat(actor.max_concurrency(), " methods at once"));
  return phrases;
}

std::vector<std::string> ServingPhrases(const v1::Plan& plan) {
  std::vector<std::string> phrases;
  if (plan.options().order() == v1::GraphOptions::ORDER_NONE)
    phrases.emplace_back("executions may overtake each other");
  if (!plan.has_steps()) return phrases;
  const v1::Steps& steps = plan.steps();
  auto output = [&](int position) { return plan.values(plan.outputs(position)).name(); };
  phrases.push_back("streams up to " + Count(plan.options().max_requests(), "request"));
  for (const v1::Steps::Feed& feed : steps.feeds())
    phrases.push_back(absl::StrCat("feeds ", output(feed.output()), " back as ",
                                   plan.values(plan.inputs(feed.input())).name()));
  if (steps.has_until()) phrases.push_back("until " + output(steps.until()));
  if (steps.has_max_steps()) phrases.push_back("at most " + Count(steps.max_steps(), "step"));
  return phrases;
}

}  // namespace daglane::scheduler
