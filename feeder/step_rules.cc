#include "feeder/step_rules.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/skipped_value.h"
#include "feeder/signature.h"

namespace daglane::client {

StepRules::StepRules(const v1::Plan& plan, std::vector<Signature::Input> inputs)
    : steps_(plan.steps()), inputs_(std::move(inputs)) {
  for (const int output : std::span(plan.outputs()).first(NumDistinctOutputs(plan))) {
    names_.push_back(plan.values(output).name());
    is_made_once_.push_back(plan.values(output).once());
  }
}

StepRules::Outcome StepRules::Finish(Progress& progress, std::span<Value> results) const {
  if (const auto error = std::ranges::find_if(results, IsError); error != results.end())
    return {.error = *error};
  ++progress.step;
  if (steps_.is_generator()) return FinishItem(progress, results);
  const absl::StatusOr<bool> is_last = FinishRepeat(progress, results);
  if (is_last.ok()) return {.has_item = true, .is_last = *is_last};
  return {.error =
              ToErrorValue(Within(absl::StrCat("step ", progress.step - 1), is_last.status()))};
}

StepRules::Outcome StepRules::FinishItem(Progress& progress, std::span<Value> results) const {
  if (std::ranges::any_of(results, IsExhausted)) return {};
  if (progress.step == 1) {
    std::ranges::fill(progress.inputs, Value::Skipped());
    progress.made_once.resize(results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_made_once_[i]) continue;
    progress.step == 1 ? progress.made_once[i] = results[i] : results[i] = progress.made_once[i];
  }
  return {.has_item = true, .is_last = false};
}

absl::StatusOr<bool> StepRules::FinishRepeat(Progress& progress,
                                             std::span<const Value> results) const {
  if (steps_.has_until()) {
    const Value& until = results[steps_.until()];
    const std::optional<bool> truth = TruthOf(until);
    if (!truth) {
      return BadArgument("'until' must be true or false, but ", Quote(names_[steps_.until()]),
                         " is ", DescribeValue(until), ".");
    }
    if (*truth) return true;
  }
  if (steps_.has_max_steps() && std::cmp_equal(progress.step, steps_.max_steps())) return true;
  for (const v1::Steps::Feed& feed : steps_.feeds()) {
    Value& input = progress.inputs[feed.input()] = results[feed.output()];
    const absl::Status fits =
        input.is_skipped() ? BadArgument("it was skipped.") : inputs_[feed.input()].Conform(input);
    if (!fits.ok()) return Within("cannot feed " + Quote(names_[feed.output()]) + " back", fits);
  }
  return false;
}

}  // namespace daglane::client
