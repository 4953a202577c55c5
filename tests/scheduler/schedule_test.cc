// Programs, channel sizes and the verifier.
#include <functional>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "scheduler/compile.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/verify/verify.h"
#include "tests/scheduler/compile_text.h"
#include "tests/support/values.h"

namespace daglane::testing {
namespace {

// Each actor sends the other a value over NCCL, which deadlocks if both send first.
constexpr std::string_view kExchange = R"(
actors: [{name: a, cpp: "l:C", num_gpus: 1}, {name: b, cpp: "l:C", num_gpus: 1}]
inputs: [{name: x}]
tasks:
  - {name: p, actor: a, method: M, args: [x], with_tensor_transport: nccl}
  - {name: q, actor: b, method: M, args: [x], with_tensor_transport: nccl}
  - {name: r, actor: a, method: M, args: [q]}
  - {name: s, actor: b, method: M, args: [p]}
outputs: [r, s])";

TEST_CASE("both ends of an NCCL exchange agree on its order, and compute before it") {
  const v1::Plan plan = Must(CompileText(kExchange));
  CHECK(ShowProgram(plan, 0) == "<(start) <x p >p <q r >r");
  CHECK(ShowProgram(plan, 1) == "<(start) <x q <p >q s >s");
  CHECK(ShowProgram(plan, kClient) == ">x >(start) <r <s");
}

TEST_CASE("an actor whose first task reads no edge is started by the client") {
  const v1::Plan plan = Must(CompileText(R"(
actors: [{name: source, cpp: "l:C"}, {name: sink}]
tasks: [{name: frame, actor: source, method: M}, {name: y, actor: sink, op: relu, args: [frame]}]
outputs: [y])"));
  CHECK(ShowProgram(plan, 0) == "<(start) frame >frame");
  CHECK(ShowProgram(plan, 1) == "<frame y >y");
}

TEST_CASE("channels are sized from known types, and large ones between actors are shallow") {
  const v1::Plan plan = Must(CompileText(R"(
actors: [{name: a}, {name: b, cpp: "l:C"}]
inputs: [{name: x, dtype: float32, shape: [1024, 16384]}]
tasks: [{name: y, actor: a, op: relu, args: [x]}, {name: z, actor: b, method: M, args: [y]}]
outputs: [z]
options: {max_inflight: 16, slot_bytes: 5000})"));
  std::string sizes;
  for (const v1::Channel& channel : plan.channels())
    absl::StrAppend(&sizes, channel.depth(), "x", channel.slot_bytes(), " ");
  CHECK(sizes == "16x67108928 3x67108928 16x5000 ");
}

TEST_CASE("the verifier rejects plans that were broken by hand") {
  auto steps = [](v1::Plan& plan, int actor) {
    return plan.mutable_programs(actor)->mutable_steps();
  };
  const std::vector<std::pair<std::function<void(v1::Plan&)>, std::string>> cases = {
      {[&](v1::Plan& p) { steps(p, 1)->SwapElements(3, 4); },
       "the plan can deadlock: 'a' waits to send 'p' to 'b', which waits to send 'q' to 'a'"},
      {[&](v1::Plan& p) { steps(p, 0)->SwapElements(3, 4); },
       "the plan can deadlock: 'a' waits to receive 'q' from 'b', which waits to receive 'p' from "
       "'a'"},
      {[](v1::Plan& p) { p.mutable_feeder()->mutable_steps()->SwapElements(1, 2); },
       "'client' waits to receive 'r'"},
      {[&](v1::Plan& p) { steps(p, 0)->SwapElements(4, 5); }, "it runs 'r' before receiving 'q'"},
      {[&](v1::Plan& p) { steps(p, 0)->SwapElements(2, 3); }, "it sends 'p' before making it"},
      {[&](v1::Plan& p) { steps(p, 0)->SwapElements(0, 2); },
       "it starts without waiting for an execution"},
      {[&](v1::Plan& p) { steps(p, 0)->RemoveLast(); }, "nobody sends 'r'"},
      {[&](v1::Plan& p) { steps(p, 0)->DeleteSubrange(5, 2); }, "nobody runs 'r'"},
      {[&](v1::Plan& p) { steps(p, 0)->Add()->set_run(0); }, "it runs task 0 twice"},
      {[&](v1::Plan& p) { steps(p, 0)->Add()->set_receive(0); },
       "it receives from channel 0 twice"},
      {[&](v1::Plan& p) { steps(p, 0)->Add()->set_send(99); }, "is not its writer"},
      {[](v1::Plan& p) { p.mutable_feeder()->mutable_steps()->RemoveLast(); },
       "it never receives 's'"},
      {[](v1::Plan& p) { p.add_outputs(1); }, "an output never reaches the client"},
      {[](v1::Plan& p) { p.mutable_values(1)->set_source(9); },
       "it calls 'r' out of the order listed"},
      {[](v1::Plan& p) { p.mutable_programs()->RemoveLast(); }, "not every actor has one program"},
      {[](v1::Plan& p) { p.mutable_channels(0)->set_depth(0); }, "the channel of 'x' has no room"},
      {[](v1::Plan& p) { p.mutable_channels(0)->add_readers(0); }, "a reader without an edge"},
      {[](v1::Plan& p) { p.mutable_edges(0)->set_channel(1); }, "does not match its channel"},
      {[](v1::Plan& p) { p.mutable_edges(0)->set_writer(1); },
       "does not start where its value is made"},
      {[](v1::Plan& p) { p.mutable_actors(1)->set_node("n1"); },
       "shm cannot carry 'x' from 'client' to 'b'"},
      {[](v1::Plan& p) { p.mutable_actors(1)->clear_gpus(); }, "nccl cannot carry 'p'"},
      {[](v1::Plan& p) { p.mutable_actors(1)->set_gpus(0, "A"); },
       "more than all of GPU 'A' is given out"},
      {[](v1::Plan& p) { p.mutable_communicators(0)->add_actors(0); }, "two ranks on one GPU"},
      {[](v1::Plan& p) { p.clear_communicators(); }, "no communicator joins the two ends of 'p'"},
      {[](v1::Plan& p) { p.mutable_tasks(0)->set_args(0, 99); },
       "'p' has an unknown actor, argument or result"},
      {[](v1::Plan& p) { p.mutable_tasks(0)->set_results(0, 2); }, "two tasks make 'q'"}};
  const v1::Plan good = Must(CompileText(kExchange));
  Must(scheduler::VerifyPlan(good));
  for (const auto& [damage, message] : cases) {
    v1::Plan plan = good;
    damage(plan);
    CHECK_THAT(Complaint(scheduler::VerifyPlan(plan)), ContainsSubstring(message));
  }
}

std::string RandomGraph(Random& random) {
  constexpr std::array kSeats = {"", "node: n1", "num_gpus: 0.2", "num_gpus: 0.2, node: n1",
                                 "num_gpus: 0.1, gpu_ids: [1]"};
  const int num_actors = Between(random, 1, 5);
  std::string text = "inputs: [{name: v0}]\nactors:\n";
  for (int i = 0; i < num_actors; ++i) {
    text +=
        absl::Substitute("- {name: a$0, cpp: 'l:C', $1}\n", i, kSeats[random() % kSeats.size()]);
  }
  std::string outputs;
  text += "tasks:\n";
  for (int i = 1, count = Between(random, 1, 14); i <= count; ++i) {
    const bool is_op = random() % 3 == 0;
    std::string args;
    for (int n = is_op ? 2 : Between(random, 0, 3); n > 0; --n)
      absl::StrAppend(&args, "v", random() % i, ", ");
    text += absl::Substitute(
        "- {name: v$0, actor: a$1, $2, args: [$3], kwargs: {}, with_tensor_transport: $4}\n", i,
        random() % num_actors, is_op ? "op: add" : "method: M", args,
        random() % 4 == 0 ? "shm" : "auto");
    absl::StrAppend(&outputs, "v", i, ", ");
  }
  return absl::StrCat(text, "outputs: [", outputs, "]");
}

// The verifier's claim, checked another way: plays several overlapping executions in a random
// order, over channels that hold one value, and says whether they all finish.
class Simulation {
 public:
  explicit Simulation(const v1::Plan& plan) : plan_(plan), taken_(plan.actors_size() + 1) {}

  bool Finishes(Random& random) {
    std::vector<int> actors(taken_.size());
    std::iota(actors.begin(), actors.end(), kClient);
    do {
      std::ranges::shuffle(actors, random);
    } while (std::ranges::any_of(actors, [this](int actor) { return TryStep(actor); }));
    return std::ranges::all_of(actors, [this](int actor) { return Next(actor) == nullptr; });
  }

 private:
  static constexpr int kExecutions = 4;

  const v1::Step* Next(int actor) {
    const auto& steps = scheduler::ProgramOf(plan_, actor).steps();
    // The client takes every output as soon as it is sent.
    while (actor == kClient && taken_[0] < kExecutions * steps.size() &&
           steps[taken_[0] % steps.size()].has_receive())
      ++taken_[0];
    return taken_[actor + 1] < kExecutions * steps.size() ? &steps[taken_[actor + 1] % steps.size()]
                                                          : nullptr;
  }

  bool TryStep(int actor) {
    const v1::Step* step = Next(actor);
    if (step == nullptr || (step->has_send() && !TrySend(step->send())) ||
        (step->has_receive() && unread_.erase({step->receive(), actor}) == 0)) {
      return false;
    }
    ++taken_[actor + 1];
    return true;
  }

  bool TrySend(int index) {
    const v1::Channel& channel = plan_.channels(index);
    if (channel.transport() == v1::TRANSPORT_NCCL) {
      const v1::Step* other = Next(channel.readers(0));
      if (other == nullptr || !other->has_receive() || other->receive() != index) return false;
      ++taken_[channel.readers(0) + 1];
      return true;
    }
    if (std::ranges::any_of(channel.readers(),
                            [&](int reader) { return unread_.contains({index, reader}); }))
      return false;
    for (const int reader : channel.readers()) {
      if (reader != kClient) unread_.emplace(index, reader);
    }
    return true;
  }

  const v1::Plan& plan_;
  std::vector<int> taken_;
  std::set<std::pair<int, int>> unread_;
};

TEST_CASE(
    "random graphs compile to the same bytes each time, and the verifier agrees with a "
    "simulation") {
  const scheduler::Environment environment = ParseCluster(kTwoNodes);
  int deadlocks = 0;
  int survivors = 0;
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const std::string text = RandomGraph(random);
    INFO(text);
    v1::Plan plan = Must(scheduler::Compile(ParseGraph(text), environment));
    REQUIRE(plan.SerializeAsString() ==
            Must(scheduler::Compile(ParseGraph(text), environment)).SerializeAsString());
    REQUIRE(Simulation(plan).Finishes(random));

    for (int swaps = 0; swaps < 20; ++swaps) {
      v1::Plan changed = plan;
      auto& steps =
          *changed.mutable_programs(Between(random, 0, plan.actors_size() - 1))->mutable_steps();
      if (steps.size() < 2) continue;
      const int at = Between(random, 0, steps.size() - 2);
      steps.SwapElements(at, at + 1);
      const std::string verdict = Complaint(scheduler::VerifyPlan(changed));
      if (verdict != "OK" && !verdict.starts_with("the plan can deadlock")) continue;
      REQUIRE(Simulation(changed).Finishes(random) == (verdict == "OK"));
      ++(verdict == "OK" ? survivors : deadlocks);
      if (verdict == "OK") plan = changed;
    }
  }
  CHECK(deadlocks > 20);
  CHECK(survivors > 20);
}

}  // namespace
}  // namespace daglane::testing
