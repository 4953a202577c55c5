// Which earlier work each submission is made to follow.
#include "feeder/submission_order.h"

#include "tests/support/status.h"

namespace daglane::testing {
namespace {

using client::SubmissionOrder;
using Route = SubmissionOrder::Route;
using Outflow = SubmissionOrder::Outflow;
using Rule = Precedent::Rule;
using Source = SubmissionOrder::Source;

constexpr auto kClientOrder = v1::GraphOptions::ORDER_CLIENT;

std::vector<Rule> RulesOf(const Ticket& ticket) {
  std::vector<Rule> rules;
  for (const Precedent& precedent : ticket.precedents) rules.push_back(precedent.rule);
  return rules;
}

TEST_CASE("an execution follows the unfinished calls to its own actors, once") {
  const auto order = std::make_shared<SubmissionOrder>();
  Source graph(order, {.route = Route::kChannels, .deployment = 1, .actors = {"a", "b"}});
  Source shared(order, {.route = Route::kCalls, .actors = {"b"}});
  Source other(order, {.route = Route::kCalls, .actors = {"c"}});
  const uint64_t id = shared.Submit().ticket.source;
  shared.Submit();
  other.Submit();
  REQUIRE_FALSE(graph.SubmitWithoutTicket());
  const Ticket ticket = graph.Submit().ticket;
  REQUIRE(RulesOf(ticket) == std::vector{Rule::kAfterCalls});
  CHECK(ticket.precedents[0].source == id);
  CHECK(ticket.precedents[0].count == 2);
  CHECK(ticket.precedents[0].actor == 1);
  CHECK(graph.SubmitWithoutTicket());

  CHECK(RulesOf(shared.Submit().ticket) == std::vector{Rule::kOldestFirstOrLog});
  graph.NoteIdle(2);
  CHECK(shared.Submit().ticket.precedents.empty());
  shared.Finish(4, /*failed=*/false);
  CHECK(graph.Submit().ticket.precedents.empty());
}

TEST_CASE("work under client order and with ranks is followed even after its outputs have come") {
  const auto order = std::make_shared<SubmissionOrder>();
  auto options = [](uint32_t deployment) -> Source::Options {
    return {Route::kChannels, deployment, {"a"}, kClientOrder, /*has_ranks=*/true};
  };
  Source first(order, options(1));
  Source second(order, options(2));
  Source calls(order, {.route = Route::kCalls, .actors = {"a"}});
  CHECK(first.Join().precedents.empty());
  CHECK(RulesOf(second.Join()) == std::vector{Rule::kAfterRanks});
  first.Submit();
  first.NoteIdle(1);
  CHECK(RulesOf(second.Submit().ticket) == std::vector{Rule::kAfterRanks, Rule::kAfterExecutions});
  CHECK(RulesOf(calls.Submit().ticket) == std::vector(2, Rule::kAfterExecutions));
}

TEST_CASE("a graph with ranks waits for an earlier execution under client order") {
  const auto order = std::make_shared<SubmissionOrder>();
  Source strict(order, {Route::kChannels, 1, {"a"}, kClientOrder});
  Source ranks(order,
               {.route = Route::kChannels, .deployment = 2, .actors = {"a"}, .has_ranks = true});
  ranks.Join();
  strict.Submit();
  CHECK(RulesOf(ranks.Submit().ticket) == std::vector{Rule::kAfterExecutions});
  CHECK_THAT(Complaint(order->CheckCompatible({Route::kPublished, 0, {"a"}, kClientOrder}, "it")),
             ContainsSubstring("Publish both"));
}

TEST_CASE("an execution that could outlast a restart in a daemon waits in the client") {
  for (const bool may_restart : {false, true}) {
    const auto order = std::make_shared<SubmissionOrder>();
    Source graph(order, {.route = Route::kDaemon, .actors = {"a"}, .may_restart = may_restart});
    Source calls(order, {.actors = {"a"}});
    calls.Submit();
    const SubmissionOrder::Turn turn = graph.Submit();
    CHECK(turn.gate.is_open() != may_restart);
    CHECK(turn.ticket.precedents.empty() == may_restart);
  }
}

TEST_CASE("a published graph's execution waits in the client, until the calls finish or go") {
  const auto order = std::make_shared<SubmissionOrder>();
  int releases = 0;
  Source graph(order,
               {.route = Route::kPublished, .actors = {"a"}, .on_released = [&] { ++releases; }});
  auto calls = std::make_unique<Source>(order, Source::Options{.actors = {"a"}});
  calls->Submit();
  const SubmissionOrder::Turn first = graph.Submit();
  calls->Submit();
  const SubmissionOrder::Turn second = graph.Submit();
  CHECK(first.ticket.precedents.empty());
  CHECK_FALSE(first.gate.is_open());
  calls->Finish(1, /*failed=*/false);
  CHECK((first.gate.is_open() && !second.gate.is_open() && calls->is_awaited()));
  calls.reset();
  CHECK(second.gate.is_open());
  CHECK(releases == 2);
}

TEST_CASE("calls that have left the client and are overdue are waited for at the actor instead") {
  int wakes = 0;
  int releases = 0;
  bool is_delivered = false;
  const auto order = std::make_shared<SubmissionOrder>([&] { ++wakes; });
  Source graph(order,
               {.route = Route::kPublished, .actors = {"a"}, .on_released = [&] { ++releases; }});
  Source calls(order, {.actors = {"a"}, .outflow = [&] { return Outflow{is_delivered}; }});
  const Deadline start = Clock::now();
  calls.Submit();
  calls.Submit();
  SubmissionOrder::Turn turn = graph.Submit();
  const Deadline late = Clock::now() + client::kGatePatience;
  CHECK((order->ReleaseOverdue(late) && !turn.gate.is_open()));
  is_delivered = true;
  CHECK((order->ReleaseOverdue(start) && !turn.gate.is_open()));
  order->ReleaseOverdue(late);
  REQUIRE(turn.gate.is_open());
  CHECK_FALSE(order->ReleaseOverdue(late));
  CHECK((wakes == 1 && releases == 1));
  turn.gate.AddOverdue(turn.ticket);
  CHECK(RulesOf(turn.ticket) == std::vector{Rule::kAfterCallsOrSkip});

  calls.Finish(2, /*failed=*/false);
  Ticket finished;
  turn.gate.AddOverdue(finished);
  CHECK(finished.precedents.empty());
}

TEST_CASE("calls in the client are overdue once they stop moving, unless they are at a gate") {
  uint64_t written = 0;
  const auto order = std::make_shared<SubmissionOrder>();
  Source graph(order, {.route = Route::kPublished, .actors = {"a"}, .order = kClientOrder});
  Source calls(order, {.actors = {"a"}, .outflow = [&] { return Outflow{false, written}; }});
  calls.Submit();
  const SubmissionOrder::Turn first = graph.Submit();
  REQUIRE_FALSE(calls.Submit().gate.is_open());
  const SubmissionOrder::Turn second = graph.Submit();
  Deadline now = Clock::now();
  for (int round = 0; round < 3; ++round) {
    ++written;
    order->ReleaseOverdue(now += client::kBlockedCallPatience);
    CHECK_FALSE(first.gate.is_open());
  }
  order->ReleaseOverdue(now + client::kBlockedCallPatience);
  CHECK((first.gate.is_open() && !second.gate.is_open()));
}

TEST_CASE("all but a published graph yield to a graph that a daemon feeds") {
  const auto order = std::make_shared<SubmissionOrder>();
  Source earlier(order, {.route = Route::kPublished, .actors = {"a"}, .instance = 7});
  Source published(order, {.route = Route::kPublished, .actors = {"a"}});
  Source calls(order, {.actors = {"a"}});
  earlier.Submit();
  CHECK(published.Submit().ticket.precedents.empty());
  published.Finish(1, /*failed=*/false);
  const Ticket ticket = calls.Submit().ticket;
  REQUIRE(RulesOf(ticket) == std::vector{Rule::kOldestFirstOrLog});
  CHECK(InstanceOfSource(ticket.precedents[0].source) == 7);
}

TEST_CASE("a fence is sent only for failed calls that a ticket lists") {
  const auto order = std::make_shared<SubmissionOrder>();
  std::vector<uint64_t> fences;
  Source graph(order, {.route = Route::kChannels, .deployment = 1, .actors = {"a"}});
  Source calls(order, {.actors = {"a"},
                       .on_lost = [&](const Ticket& ticket) { fences.push_back(ticket.number); }});
  calls.Submit();
  calls.Finish(1, /*failed=*/true);
  calls.Submit();
  graph.Submit();
  calls.Submit();
  calls.Finish(1, /*failed=*/true);
  calls.Finish(1, /*failed=*/true);
  CHECK(fences == std::vector<uint64_t>{2});
}

}  // namespace
}  // namespace daglane::testing
