#include "worker/program/execution_order.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::worker {
namespace {

using Rule = Precedent::Rule;

constexpr size_t kMostRecentCallers = 1 << 15;

}  // namespace

void ExecutionOrder::FinishCalls(uint64_t source, uint64_t count) {
  if (source == 0) return;
  if (recent_calls_.size() == kMostRecentCallers) old_calls_ = std::exchange(recent_calls_, {});
  recent_calls_[source] = std::max(FinishedCalls(source), count);
}

uint64_t ExecutionOrder::FinishedCalls(uint64_t source) const {
  for (const CallCounts* counts : {&recent_calls_, &old_calls_}) {
    if (const auto found = counts->find(source); found != counts->end()) return found->second;
  }
  return 0;
}

bool ExecutionOrder::Allows(const Precedents& precedents, Yield yield) const {
  return std::ranges::all_of(precedents,
                             [&](const Precedent& each) { return Allows(each, yield); });
}

bool ExecutionOrder::Allows(const Precedent& precedent, Yield yield) const {
  if (precedent.rule == Rule::kAfterCalls)
    return FinishedCalls(precedent.source) >= precedent.count;
  // A graph is installed before anything is submitted to it, so one that is missing has ended.
  const auto found = graphs_.find(precedent.source);
  if (found == graphs_.end()) return true;
  const Progress& earlier = *found->second;
  const bool has_finished = earlier.finished >= precedent.count;
  if (precedent.rule == Rule::kAfterRanks)
    return !earlier.has_ranks || (earlier.has_joined && has_finished);
  if (precedent.rule == Rule::kAfterExecutions) return has_finished;
  return has_finished || yield == Yield::kNever || !earlier.has_work();
}

void ExecutionOrder::NoteCall(std::string_view method, const Precedents& precedents) {
  for (const Precedent& precedent : precedents) {
    const auto found = graphs_.find(precedent.source);
    if (precedent.rule != Rule::kOldestFirstOrLog || found == graphs_.end()) continue;
    Progress& earlier = *found->second;
    if (earlier.finished >= precedent.count || std::exchange(earlier.was_overtaken, true)) continue;
    std::cerr << absl::StrCat(
        "daglane: the call of ", Quote(method), " runs before an earlier execution of graph ",
        Quote(earlier.graph),
        ", which is waiting for its arguments. Compile the graph with order=\"client\" to keep the "
        "order of submission, or with order=\"graph\" to allow this.\n");
  }
}

}  // namespace daglane::worker
