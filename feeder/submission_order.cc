#include "feeder/submission_order.h"

#include <algorithm>
#include <limits>

#include "absl/random/random.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

using Rule = Precedent::Rule;
using Source = SubmissionOrder::Source;

// It is never 0, which stands for no source.
uint64_t IdOf(const Source::Options& options) {
  if (options.route == SubmissionOrder::Route::kChannels) return options.deployment;
  return DaemonFedSource(options.instance, absl::Uniform<uint32_t>(absl::BitGen()));
}

}  // namespace

Source::Source(std::shared_ptr<SubmissionOrder> order, Options options)
    : order_(std::move(order)), options_(std::move(options)), id_(IdOf(options_)) {
  for (int32_t position = 0; const std::string& actor : options_.actors)
    positions_.emplace(actor, position++);
  if (!is_binding()) return;
  const std::scoped_lock lock(order_->mutex_);
  Enlist();
}

Source::~Source() {
  Finish(std::numeric_limits<uint64_t>::max() - progress_->finished, /*failed=*/false);
  const std::scoped_lock lock(order_->mutex_);
  std::erase(order_->graphs_, this);
  std::erase(order_->calls_, this);
  if (order_->latest_ == this) order_->latest_ = nullptr;
}

void Source::Enlist() {
  if (std::exchange(is_listed_, true)) return;
  (options_.route == Route::kCalls ? order_->calls_ : order_->graphs_).push_back(this);
}

SubmissionOrder::Turn Source::Submit() {
  const std::scoped_lock lock(order_->mutex_);
  Turn turn{.ticket = {.source = id_, .number = submitted_ + 1}};
  // A plain graph's executions run in order, so each inherits the precedents of the one before.
  if (options_.route != Route::kChannels || options_.is_serving || order_->latest_ != this) {
    auto unlist_if_idle = [](Source* source) {
      source->is_listed_ = source->is_binding() || !source->is_idle();
      return !source->is_listed_;
    };
    std::erase_if(order_->graphs_, unlist_if_idle);
    for (Source* earlier : order_->graphs_) {
      if (earlier != this) FollowGraph(*earlier, turn);
    }
    if (options_.route != Route::kCalls) {
      const bool calls_may_be_gated = std::ranges::any_of(order_->graphs_, [](const Source* graph) {
        return graph->is_fed_by_daemon() && graph->is_strict() && !graph->is_idle();
      });
      const bool at_gate =
          options_.route == Route::kPublished ||
          (options_.route == Route::kDaemon && (calls_may_be_gated || options_.may_restart));
      std::erase_if(order_->calls_, unlist_if_idle);
      for (Source* earlier : order_->calls_) FollowCalls(*earlier, at_gate, turn);
    }
  }
  if (options_.route == Route::kCalls && !turn.gate.is_empty()) {
    CountReleased();
    gated_calls_.push_back({turn.ticket.number, turn.gate});
  }
  submitted_.store(turn.ticket.number, std::memory_order_relaxed);
  Enlist();
  order_->latest_.store(this, std::memory_order_release);
  return turn;
}

uint64_t Source::CountReleased() {
  while (!gated_calls_.empty() && gated_calls_.front().gate.is_open()) gated_calls_.pop_front();
  return gated_calls_.empty() ? submitted_.load() : gated_calls_.front().number - 1;
}

Ticket Source::Join() {
  const std::scoped_lock lock(order_->mutex_);
  Ticket ticket{.source = id_, .number = Ticket::kJoin};
  for (const Source* earlier : order_->graphs_) {
    if (earlier != this && earlier->has_joined_)
      ticket.precedents.push_back(
          {.source = earlier->id_, .count = earlier->submitted_, .rule = Rule::kAfterRanks});
  }
  has_joined_ = true;
  order_->latest_ = nullptr;
  return ticket;
}

void Source::FollowGraph(Source& earlier, Turn& turn) const {
  auto add = [&](int32_t actor, Rule rule) {
    turn.ticket.precedents.push_back({earlier.id_, earlier.submitted_, actor, rule});
  };
  if (has_joined_ && earlier.has_joined_) add(Precedent::kEveryActor, Rule::kAfterRanks);
  const std::optional<int32_t> actor = SharedActor(earlier);
  if (!actor) return;
  const bool is_call = options_.route == Route::kCalls;
  const bool must_wait = earlier.is_strict() && (is_call || is_binding());
  if (must_wait && earlier.is_fed_by_daemon()) {
    if (!earlier.is_idle()) AwaitAtGate(earlier, {.count = earlier.submitted_}, turn.gate);
  } else if (must_wait && !is_fed_by_daemon()) {
    add(*actor, Rule::kAfterExecutions);
  } else if (!earlier.is_idle() && options_.route != Route::kPublished) {
    // The log line advises `order: client`, which a graph with replicas cannot have.
    const bool logs = is_call && earlier.options_.order == v1::GraphOptions::ORDER_UNSPECIFIED &&
                      !earlier.options_.has_replicas;
    add(*actor, logs ? Rule::kOldestFirstOrLog : Rule::kOldestFirst);
  }
}

void Source::FollowCalls(Source& earlier, bool at_gate, Turn& turn) const {
  const std::optional<int32_t> actor = SharedActor(earlier);
  if (!actor) return;
  earlier.promised_ = earlier.submitted_;
  const Precedent calls{
      earlier.id_, earlier.promised_, *actor,
      options_.route == Route::kPublished ? Rule::kAfterCallsOrSkip : Rule::kAfterCalls};
  if (!at_gate) return turn.ticket.precedents.push_back(calls);
  AwaitAtGate(earlier, calls, turn.gate);
  if (order_->on_gated_ != nullptr && !std::exchange(order_->expects_release_, true))
    order_->on_gated_();
}

void Source::AwaitAtGate(Source& earlier, Precedent precedent, Gate& gate) const {
  earlier.waiters_.push_back({precedent.count, Clock::now(), options_.on_released});
  // Whoever holds the gate looks at it after this, so either that or Finish sees the other's store.
  earlier.is_awaited_ = true;
  gate.Require(earlier.progress_, precedent);
  if (earlier.options_.on_awaited != nullptr) earlier.options_.on_awaited();
}

std::optional<int32_t> Source::SharedActor(const Source& other) const {
  std::optional<int32_t> shared;
  const Source& smaller = positions_.size() <= other.positions_.size() ? *this : other;
  for (const std::string& actor : smaller.options_.actors) {
    const auto mine = positions_.find(actor);
    if (mine == positions_.end() || !other.positions_.contains(actor)) continue;
    if (shared) return Precedent::kEveryActor;
    shared = mine->second;
  }
  return shared;
}

void Source::Finish(uint64_t count, bool failed) {
  const uint64_t total = progress_->finished += count;
  if (!failed && !is_awaited_) return;
  std::unique_lock lock(order_->mutex_);
  const bool is_lost = failed && fenced_ < promised_;
  if (is_lost) fenced_ = total;
  const auto satisfied =
      std::ranges::partition(waiters_, [&](const Waiter& each) { return each.count > total; });
  const std::vector<Waiter> released(satisfied.begin(), satisfied.end());
  waiters_.erase(satisfied.begin(), satisfied.end());
  is_awaited_ = !waiters_.empty();
  lock.unlock();
  if (is_lost && options_.on_lost != nullptr) options_.on_lost({.source = id_, .number = total});
  for (const Waiter& waiter : released) {
    if (waiter.on_released != nullptr) waiter.on_released();
  }
}

bool SubmissionOrder::ReleaseOverdue(Deadline now) {
  struct Late {
    std::shared_ptr<Gate::Progress> progress;
    std::function<Outflow()> outflow;
    uint64_t released;
    std::vector<Source::Waiter> waiters;
  };
  std::vector<Late> late;
  std::unique_lock lock(mutex_);
  for (Source* calls : calls_) {
    Late each{calls->progress_, calls->options_.outflow, calls->CountReleased()};
    std::ranges::copy_if(
        calls->waiters_, std::back_inserter(each.waiters),
        [&](const Source::Waiter& waiter) { return waiter.count > each.progress->overdue; });
    if (!each.waiters.empty()) late.push_back(std::move(each));
  }
  expects_release_ = !late.empty();
  lock.unlock();
  for (const Late& each : late) {
    if (each.outflow == nullptr) continue;
    const Outflow outflow = each.outflow();
    Gate::Progress& progress = *each.progress;
    if (std::exchange(progress.written, outflow.written) != outflow.written)
      progress.written_since = now;
    for (const Source::Waiter& waiter : each.waiters) {
      const Deadline overdue_at =
          outflow.is_delivered
              ? waiter.since + kGatePatience
              : std::max(waiter.since, progress.written_since) + kBlockedCallPatience;
      if (overdue_at > now || waiter.count > each.released) continue;
      progress.overdue = std::max(progress.overdue.load(), waiter.count);
      if (waiter.on_released != nullptr) waiter.on_released();
    }
  }
  return !late.empty();
}

absl::Status SubmissionOrder::CheckCompatible(const Source::Options& graph,
                                              std::string_view subject) {
  // An execution that goes through channels cannot wait at a gate, nor a gate for it.
  auto conflict = [](const Source::Options& published, const Source::Options& own) {
    constexpr auto kClientOrder = v1::GraphOptions::ORDER_CLIENT;
    return published.route == Route::kPublished && published.order == kClientOrder &&
           own.route == Route::kChannels && (own.order == kClientOrder || own.has_ranks);
  };
  const std::scoped_lock lock(mutex_);
  for (const Source* other : graphs_) {
    if (!conflict(graph, other->options_) && !conflict(other->options_, graph)) continue;
    for (const std::string& actor : graph.actors) {
      if (!other->positions_.contains(actor)) continue;
      return BadGraph(
          "options.order", subject, " shares the actor ", Quote(actor),
          " with another graph of this client. One of the two is published with `order: "
          "client`, and the other is not published but must keep in order with it. "
          "Publish both, or neither.");
    }
  }
  return absl::OkStatus();
}

}  // namespace daglane::client
