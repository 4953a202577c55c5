#include "daemon/coordinator/graph_state_machine.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "daemon/supervisor/restart_policy.h"

namespace daglane::daemon {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using enum GraphAction;
using Actions = std::vector<GraphAction>;
using Kind = GraphEvent::Kind;

// A graph of one actor on two nodes, with a fake clock. It plays the parts of the controller, the
// feeder and the nodes. Every report takes a random time, so reports overtake each other.
class Simulation {
 public:
  explicit Simulation(uint32_t seed)
      : random_(seed), policy_(static_cast<int>(random_() % 5) - 1, now_) {}

  const GraphStateMachine& machine() const { return machine_; }
  // Each state that the graph was in, with each kind of event that it got there.
  const std::set<std::pair<GraphState, Kind>>& seen() const { return seen_; }

  void Run() {
    Deploy();
    for (uint32_t faults = random_() % 6; faults > 0; --faults) After(300, [this] { Strike(); });
    Settle();
    if (has_fatal_fault_) {
      REQUIRE(machine_.has_ended());
    } else if (!machine_.has_ended()) {
      REQUIRE(machine_.state() == GraphState::kRunning);
      REQUIRE(feeder_ == Feeder::kConnected);
      REQUIRE(wired_worker_ == worker_);
    } else {
      // Restarts alone end only a graph that has never run.
      REQUIRE_FALSE(has_run_);
    }
    Send({Kind::kTornDown, 0, "torn down"});
    Settle();
    REQUIRE(machine_.state() == GraphState::kClosed);
    REQUIRE(feeder_ == Feeder::kClosed);
    REQUIRE(is_closed_);
  }

 private:
  enum class Feeder { kWaiting, kConnected, kDraining, kClosed };

  void After(uint32_t most_milliseconds, std::function<void()> step) {
    agenda_.emplace(now_ + (random_() % most_milliseconds * 1ms), std::move(step));
  }

  void Settle() {
    while (!agenda_.empty()) {
      auto next = agenda_.extract(agenda_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

  void Send(const GraphEvent& event) {
    After(20, [this, event] { Deliver(event); });
  }

  // A fault is reported by whichever deployment is the latest when it happens.
  void Strike() {
    const uint32_t choice = random_() % 12;
    if (choice < 8) return KillWorker();
    has_fatal_fault_ = true;
    if (choice == 8) return Send({Kind::kTornDown, 0, "torn down"});
    refuses_deployments_ = true;
    Send({choice == 9 ? Kind::kNodeLost : Kind::kNodeDraining, deployed_generation_, "node",
          choice == 11 ? "" : "n1"});
  }

  void KillWorker() {
    const std::optional<Clock::duration> delay = policy_.OnDeath(now_ >= constructed_at_, now_);
    if (delay) {
      ++worker_;
      constructed_at_ = now_ + *delay;
    } else {
      has_fatal_fault_ = refuses_deployments_ = true;
    }
    Send({delay ? Kind::kActorRestarting : Kind::kFailed, deployed_generation_, "death"});
  }

  // A new deployment finds out for itself what has gone wrong before it.
  void Deploy() {
    const uint32_t generation = machine_.generation();
    After(10, [this, generation] {
      if (!IsDeploying(generation)) return;
      deployed_generation_ = generation;
      if (refuses_deployments_) return Send({Kind::kFailed, generation, "refused"});
      agenda_.emplace(std::max(now_, constructed_at_) + 5ms, [this, generation, worker = worker_] {
        if (!IsDeploying(generation)) return;
        feeder_ = Feeder::kConnected;
        wired_worker_ = worker;
        Send({Kind::kDeployed, generation});
      });
    });
  }

  bool IsDeploying(uint32_t generation) const {
    return generation == machine_.generation() && !has_freed_channels_ && !is_closed_;
  }

  void Deliver(const GraphEvent& event) {
    const Value error_before = machine_.error();
    const GraphStateMachine::Transition transition = machine_.Handle(event, now_);
    seen_.emplace(transition.from, event.kind);
    REQUIRE(transition.after == now_ - entered_);
    if (machine_.state() != transition.from) entered_ = now_;
    has_run_ |= machine_.state() == GraphState::kRunning;
    REQUIRE(machine_.has_ended() == !machine_.error().is_null());
    if (!error_before.is_null()) REQUIRE(machine_.error().AsString() == error_before.AsString());
    for (const GraphAction action : transition.actions) Perform(action);
    REQUIRE(machine_.has_ended() == (feeder_ == Feeder::kClosed));
    REQUIRE(machine_.has_ended() == (has_freed_channels_ || is_closed_));
  }

  void Perform(GraphAction action) {
    REQUIRE_FALSE(is_closed_);
    switch (action) {
      case kSuspendFeeder:
        REQUIRE(feeder_ <= Feeder::kConnected);
        feeder_ = Feeder::kWaiting;
        break;
      case kDrainFeeder:
        REQUIRE(std::exchange(feeder_, Feeder::kDraining) == Feeder::kConnected);
        After(100, [this] { Send({Kind::kDrained}); });
        break;
      case kCloseFeeder:
        REQUIRE(std::exchange(feeder_, Feeder::kClosed) != Feeder::kClosed);
        break;
      case kRedeploy:
        REQUIRE(feeder_ == Feeder::kWaiting);
        Deploy();
        break;
      case kEndDeployments:
        REQUIRE_FALSE(std::exchange(has_freed_channels_, true));
        break;
      case kCloseDeployments:
        is_closed_ = true;
    }
  }

  std::mt19937 random_;
  Deadline now_;
  std::multimap<Deadline, std::function<void()>> agenda_;
  GraphStateMachine machine_{now_};
  RestartPolicy policy_;
  Deadline entered_;
  std::set<std::pair<GraphState, Kind>> seen_;

  Feeder feeder_ = Feeder::kWaiting;
  uint32_t deployed_generation_ = 0;
  // Workers are numbered. The feeder's channels lead to one of them.
  int worker_ = 0;
  int wired_worker_ = -1;
  Deadline constructed_at_;
  bool has_run_ = false;
  bool has_fatal_fault_ = false;
  bool refuses_deployments_ = false;
  bool has_freed_channels_ = false;
  bool is_closed_ = false;
};

TEST_CASE("in any order of events, a graph ends once or runs on its actor's latest worker") {
  std::set<std::pair<GraphState, Kind>> seen;
  for (uint32_t seed = 0; seed < 5000; ++seed) {
    CAPTURE(seed);
    Simulation simulation(seed);
    simulation.Run();
    seen.insert(simulation.seen().begin(), simulation.seen().end());
  }
  // Each of the six states has met each of the five faults.
  for (const Kind fault : {Kind::kActorRestarting, Kind::kFailed, Kind::kNodeDraining,
                           Kind::kNodeLost, Kind::kTornDown}) {
    CHECK(std::ranges::count(seen, fault, &std::pair<GraphState, Kind>::second) == 6);
  }
}

GraphStateMachine Running() {
  GraphStateMachine machine({});
  machine.Handle({Kind::kDeployed}, {});
  return machine;
}

TEST_CASE("what an earlier deployment reports is ignored") {
  GraphStateMachine machine = Running();
  CHECK(machine.Handle({Kind::kActorRestarting, 0, "death"}, {}).actions ==
        Actions{kSuspendFeeder, kRedeploy});
  for (const Kind stale : {Kind::kDeployed, Kind::kFailed, Kind::kNodeLost, Kind::kDrained})
    CHECK(machine.Handle({stale, 0, "stale"}, {}).actions.empty());
  CHECK(machine.state() == GraphState::kRestarting);
}

TEST_CASE("another node's drain ends in its loss, and this node's in a failure") {
  for (const std::string node : {"n1", ""}) {
    GraphStateMachine machine = Running();
    CHECK(machine.Handle({Kind::kNodeDraining, 0, "stopping", node}, {}).actions ==
          Actions{kDrainFeeder});
    CHECK(machine.Handle({Kind::kDrained}, {}).actions ==
          Actions{kCloseFeeder, node.empty() ? kEndDeployments : kCloseDeployments});
    CHECK(machine.error().AsString() == "stopping");
    CHECK(machine.lost_node() == node);
  }
}

TEST_CASE("the delay before a restart doubles up to a limit, and starts again after a long life") {
  Deadline now;
  RestartPolicy policy(-1, now);
  for (int deaths = 0; deaths < 15; ++deaths) {
    const Clock::duration delay = policy.OnDeath(/*was_constructed=*/deaths == 0, now).value();
    CHECK(delay == std::min<Clock::duration>(10ms * (1 << deaths), 10s));
    now += delay;
  }
  // The delay is no part of a worker's life.
  CHECK(policy.OnDeath(true, now += 9s) == 10s);
  CHECK(policy.OnDeath(true, now += 21s) == 10ms);
}

TEST_CASE("an actor is restarted as often as it may be, unless it was never constructed") {
  RestartPolicy twice(2, {});
  CHECK(twice.OnDeath(true, {}));
  CHECK(twice.OnDeath(false, {}));
  CHECK_FALSE(twice.OnDeath(true, {}));
  CHECK_FALSE(RestartPolicy(-1, {}).OnDeath(false, {}));
}

}  // namespace
}  // namespace daglane::daemon
