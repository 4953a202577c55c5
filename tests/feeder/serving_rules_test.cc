// The parts of serving that need no process: step rules, the choice of replicas, and overtaking.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <set>

#include "core/value/skipped_value.h"
#include "feeder/replica_loads.h"
#include "feeder/step_rules.h"
#include "transport/stream/result_tag.h"

namespace daglane::testing {
namespace {

using client::StepRules;

// It has one input, and the outputs "a" and "b".
v1::Plan TwoOutputs() {
  v1::Plan plan;
  for (const char* name : {"a", "b"}) {
    plan.add_outputs(plan.values_size());
    plan.add_values()->set_name(name);
  }
  return plan;
}

StepRules::Outcome Step(const StepRules& rules, StepRules::Progress& progress, Value a, Value b) {
  std::array results = {std::move(a), std::move(b)};
  return rules.Finish(progress, results);
}

TEST_CASE("a repeat feeds results back until its condition or its last step") {
  v1::Plan plan = TwoOutputs();
  plan.mutable_steps()->add_feeds();
  plan.mutable_steps()->set_until(1);
  plan.mutable_steps()->set_max_steps(2);
  const StepRules rules(plan, {{"x"}});

  StepRules::Progress counted{.inputs = {0}};
  CHECK_FALSE(Step(rules, counted, 5, false).is_last);
  CHECK(counted.inputs[0].AsInt() == 5);
  CHECK(Step(rules, counted, 6, false).is_last);

  // What the last step would feed does not matter.
  StepRules::Progress stopped{.inputs = {0}};
  const StepRules::Outcome last = Step(rules, stopped, Value::Skipped(), true);
  CHECK((last.is_last && last.has_item && !IsError(last.error)));
}

TEST_CASE("a generator's steps repeat what was made once, until it is exhausted") {
  v1::Plan plan = TwoOutputs();
  plan.mutable_steps()->set_is_generator(true);
  plan.mutable_values(1)->set_once(true);
  const StepRules rules(plan, {{"x"}});
  StepRules::Progress progress{.inputs = {0}};
  CHECK(Step(rules, progress, 1, 7).has_item);
  std::array<Value, 2> second = {2, Value::Skipped()};
  CHECK_FALSE(rules.Finish(progress, second).is_last);
  CHECK(second[1].AsInt() == 7);
  const StepRules::Outcome end = Step(rules, progress, Exhausted(), Value::Skipped());
  CHECK((end.is_last && !end.has_item));
}

TEST_CASE("the least busy living replica is chosen, and those that tie take turns") {
  v1::Plan plan;
  for (int index = 0; index < 3; ++index) plan.add_actors()->mutable_replica()->set_index(index);
  client::ReplicaLoads loads(plan);
  const std::array first = {loads.Acquire(), loads.Acquire(), loads.Acquire()};
  for (int index = 0; index < 3; ++index) CHECK(first[index].chosen[0] == index);
  loads.Release(first[2]);
  CHECK(loads.Acquire().chosen[0] == 2);
  loads.Release(first[0]);
  loads.NoteLost({0, 0});
  CHECK(loads.Acquire().chosen[0] == 1);
  CHECK(loads.Acquire().chosen[0] == 2);
}

TEST_CASE("the unanswered requests are those of a plain set, in whatever order results come") {
  std::mt19937 random(GENERATE(1, 2, 3));
  stream::Unanswered unanswered;
  std::set<uint64_t> expected;
  for (uint64_t added = 0; added < 2000;) {
    if (random() % 3 == 0) added = *expected.insert(unanswered.Add()).first + 1;
    const uint64_t request = added + 2 - std::min<uint64_t>(random() % 20, added + 2);
    REQUIRE(unanswered.Remove(request) == (expected.erase(request) == 1));
    REQUIRE(unanswered.empty() == expected.empty());
    REQUIRE(unanswered.oldest() == (expected.empty() ? added : *expected.begin()));
  }
}

}  // namespace
}  // namespace daglane::testing
