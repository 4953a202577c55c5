// When an actor's turn comes for work that follows other work.
#include "worker/program/execution_order.h"

#include "tests/support/status.h"

namespace daglane::testing {
namespace {

using worker::ExecutionOrder;
using Rule = Precedent::Rule;

constexpr auto kYielding = ExecutionOrder::Yield::kToOlderWork;

TEST_CASE("a call yields to its client's executions of a shared graph, but not for ever") {
  ExecutionOrder order;
  ExecutionOrder::Progress graph{
      .deployment = 1, .instance = 7, .max_inflight = 4, .has_work = [] { return true; }};
  order.Enter(graph);
  const uint64_t source = DaemonFedSource(7, 1);
  auto allows = [&](uint64_t count) {
    return order.Allows({{.source = source, .count = count, .rule = Rule::kOldestFirst}},
                        kYielding);
  };
  CHECK_FALSE(allows(1));
  order.FinishExecution({{.source = DaemonFedSource(7, 2), .count = 9, .rule = Rule::kIdentity}});
  CHECK_FALSE(allows(1));
  order.FinishExecution({{.source = source, .count = 1, .rule = Rule::kIdentity}});
  CHECK(allows(1));

  // The second was cancelled in the daemon, and only other clients' executions come.
  CHECK_FALSE(allows(2));
  graph.finished += 3;
  CHECK_FALSE(allows(2));
  ++graph.finished;
  CHECK(allows(2));
  order.Leave(graph);
  CHECK(allows(3));
}

TEST_CASE("an actor gives up on calls only once they have stopped coming") {
  ExecutionOrder order;
  const Precedents calls = {{.source = 5, .count = 3, .rule = Rule::kAfterCallsOrSkip}};
  order.ExpectCalls(calls[0]);
  Deadline now = Clock::now();
  auto look = [&](int times) {
    while (times-- != 0) now = order.LookForCalls(now);
  };
  look(worker::kMissingCallLooks - 1);
  order.Finish(5, 1);
  look(worker::kMissingCallLooks - 1);
  order.NoteWaitingCall(5);
  // A long method counts as one look.
  now += std::chrono::hours(1);
  look(worker::kMissingCallLooks - 1);
  CHECK_FALSE(order.Allows(calls, kYielding));
  look(1);
  CHECK((order.Allows(calls, kYielding) && order.LacksCalls(calls) && !order.expects_calls()));
  order.Finish(5, 3);
  CHECK_FALSE(order.LacksCalls(calls));
}

}  // namespace
}  // namespace daglane::testing
