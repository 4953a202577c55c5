#include "worker/program/execution_order.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::worker {
namespace {

using Rule = Precedent::Rule;

constexpr size_t kMostRecentSources = 1 << 15;

}  // namespace

void ExecutionOrder::Enter(Progress& progress) {
  by_deployment_[progress.deployment] = by_instance_[progress.instance] = &progress;
}

void ExecutionOrder::Leave(const Progress& progress) {
  by_deployment_.erase(progress.deployment);
  const auto found = by_instance_.find(progress.instance);
  if (found == by_instance_.end() || found->second != &progress) return;
  by_instance_.erase(found);
  // A version that did not start leaves the one that it was to replace.
  for (const auto& [deployment, other] : by_deployment_) {
    if (other->instance == progress.instance) by_instance_[progress.instance] = other;
  }
}

ExecutionOrder::SourceState& ExecutionOrder::StateOf(uint64_t source) {
  if (const auto found = recent_sources_.find(source); found != recent_sources_.end())
    return found->second;
  const auto old = old_sources_.find(source);
  const SourceState state = old != old_sources_.end() ? old->second : SourceState();
  if (recent_sources_.size() == kMostRecentSources)
    old_sources_ = std::exchange(recent_sources_, {});
  return recent_sources_[source] = state;
}

void ExecutionOrder::Finish(uint64_t source, uint64_t count) {
  if (source == 0) return;
  SourceState& state = StateOf(source);
  state.finished = std::max(state.finished, count);
  NoteWaitingCall(source);
}

void ExecutionOrder::NoteWaitingCall(uint64_t source) {
  if (const auto found = expected_.find(source); found != expected_.end()) found->second.looks = 0;
}

void ExecutionOrder::ExpectCalls(const Precedent& calls) {
  uint64_t& count = expected_[calls.source].count;
  count = std::max(count, calls.count);
}

Deadline ExecutionOrder::LookForCalls(Deadline now) {
  if (now < next_look_) return next_look_;
  absl::erase_if(expected_, [this](auto& entry) {
    auto& [source, expected] = entry;
    SourceState& calls = StateOf(source);
    if (++expected.looks == kMissingCallLooks) calls.given_up = expected.count;
    return std::max(calls.finished, calls.given_up) >= expected.count;
  });
  return next_look_ = now + kMissingCallInterval;
}

void ExecutionOrder::FinishExecution(const Precedents& precedents) {
  for (const Precedent& each : precedents) {
    if (each.rule == Rule::kIdentity) Finish(each.source, each.count);
  }
}

bool ExecutionOrder::Allows(const Precedents& precedents, Yield yield) {
  return std::ranges::all_of(precedents,
                             [&](const Precedent& each) { return Allows(each, yield); });
}

bool ExecutionOrder::Allows(const Precedent& precedent, Yield yield) {
  if (precedent.rule == Rule::kIdentity) return true;
  if (precedent.awaits_calls()) {
    const SourceState& calls = StateOf(precedent.source);
    return calls.finished >= precedent.count ||
           (precedent.rule == Rule::kAfterCallsOrSkip && calls.given_up >= precedent.count);
  }
  // A graph is installed before anything is submitted to it, so one that is missing has ended.
  const Progress* earlier = GraphOf(precedent.source);
  if (earlier == nullptr) return true;
  const bool has_finished = HasFinished(precedent, *earlier);
  if (precedent.rule == Rule::kAfterRanks)
    return !earlier->has_ranks || (earlier->has_joined && has_finished);
  if (precedent.rule == Rule::kAfterExecutions) return has_finished;
  return has_finished || yield == Yield::kNever || HasYieldedEnough(precedent, *earlier) ||
         !earlier->has_work();
}

bool ExecutionOrder::LacksCalls(const Precedents& precedents) {
  return std::ranges::any_of(precedents, [&](const Precedent& each) {
    return each.rule == Rule::kAfterCallsOrSkip && StateOf(each.source).finished < each.count;
  });
}

ExecutionOrder::Progress* ExecutionOrder::GraphOf(uint64_t source) const {
  const std::optional<uint32_t> instance = InstanceOfSource(source);
  const Graphs& graphs = instance ? by_instance_ : by_deployment_;
  const auto found = graphs.find(static_cast<uint32_t>(source));
  return found != graphs.end() ? found->second : nullptr;
}

bool ExecutionOrder::HasFinished(const Precedent& executions, const Progress& graph) {
  const bool is_fed_by_daemon = InstanceOfSource(executions.source).has_value();
  return (is_fed_by_daemon ? StateOf(executions.source).finished : graph.finished) >=
         executions.count;
}

// An execution may be refused or cancelled in the daemon, while others keep its graph busy.
bool ExecutionOrder::HasYieldedEnough(const Precedent& executions, const Progress& graph) {
  if (!InstanceOfSource(executions.source)) return false;
  SourceState& state = StateOf(executions.source);
  if (executions.count > state.yielded_to) {
    state.yielded_to = executions.count;
    state.yield_limit = graph.finished + graph.max_inflight;
  }
  return graph.finished >= state.yield_limit;
}

void ExecutionOrder::NoteCall(std::string_view method, const Precedents& precedents) {
  for (const Precedent& precedent : precedents) {
    Progress* earlier =
        precedent.rule == Rule::kOldestFirstOrLog ? GraphOf(precedent.source) : nullptr;
    if (earlier == nullptr || HasFinished(precedent, *earlier) ||
        std::exchange(earlier->was_overtaken, true))
      continue;
    std::cerr << absl::StrCat(
        "daglane: the call of ", Quote(method), " runs before an earlier execution of graph ",
        Quote(earlier->graph),
        ", which is waiting for its arguments. Compile the graph with order=\"client\" to keep the "
        "order of submission, or with order=\"graph\" to allow this.\n");
  }
}

}  // namespace daglane::worker
