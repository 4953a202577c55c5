// The life of one graph, as a state machine. It does no I/O and is told the time, so tests can
// drive it through any order of events. GraphController feeds it events and carries out its
// actions.
//
//   Starting ---> Running <---> Restarting        An actor is restarted, and the graph is rewired.
//                    |
//                    v
//                 Draining                        A node is stopping, and executions finish first.
//
//   any of those ---> Failed ---> Closed          A failed graph keeps its actors until teardown.
//   any of those ---------------> Closed          It is torn down, or it loses a node.
//
// Each attempt to deploy the graph has a generation. What an earlier generation reports is ignored,
// since the next one finds the same out for itself.
#pragma once

#include <daglane/value.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/deadline.h"

namespace daglane::daemon {

enum class GraphState : uint8_t { kStarting, kRunning, kRestarting, kDraining, kFailed, kClosed };

struct GraphEvent {
  enum class Kind : uint8_t {
    // The channels are made, and the feeder has its ends.
    kDeployed,
    // An actor has died, and another worker is taking its place.
    kActorRestarting,
    // An actor has died for good, or the deployment cannot go on for some other reason.
    kFailed,
    // A node's daemon is stopping.
    kNodeDraining,
    // The feeder's last execution has finished.
    kDrained,
    kNodeLost,
    kTornDown,
  };

  Kind kind;
  // kDrained and kTornDown need none.
  uint32_t generation = 0;
  // What the graph's executions get if this ends them.
  Value error;
  // For kNodeDraining and kNodeLost, the node, unless it is this daemon's own.
  std::string node;
};

enum class GraphAction : uint8_t {
  // Fail the executions in flight with the event's error, and make new ones wait.
  kSuspendFeeder,
  // Refuse new executions with the event's error, and send kDrained once the rest have finished.
  kDrainFeeder,
  // Fail every execution from now on with the machine's error.
  kCloseFeeder,
  // Abandon the current deployment, and make one for the machine's generation.
  kRedeploy,
  // Free the channels for good, and leave the actors running.
  kEndDeployments,
  // Stop the actors that the graph declared. Unless the channels have been freed, cut them off.
  kCloseDeployments,
};

class GraphStateMachine {
 public:
  struct Transition {
    GraphState from;
    // How long the graph had been in that state.
    Clock::duration after;
    // In order. There are none if the event is ignored.
    std::vector<GraphAction> actions;
  };

  explicit GraphStateMachine(Deadline now) : entered_(now) {}

  GraphState state() const { return state_; }
  uint32_t generation() const { return generation_; }
  bool has_ended() const { return state_ >= GraphState::kFailed; }
  // Why it has ended, or null. Only the first cause counts.
  const Value& error() const { return error_; }
  // The other node whose loss ended it, or empty.
  const std::string& lost_node() const { return lost_node_; }

  Transition Handle(const GraphEvent& event, Deadline now);

 private:
  using Actions = std::vector<GraphAction>;

  Actions Apply(const GraphEvent& event);
  Actions Restart(const GraphEvent& event);
  Actions Drain(const GraphEvent& event);
  Actions FinishDrain();
  Actions Fail(const Value& error);
  Actions LoseNode(const GraphEvent& event);
  Actions TearDown(const Value& error);

  GraphState state_ = GraphState::kStarting;
  Deadline entered_;
  uint32_t generation_ = 0;
  // The event that began the drain.
  GraphEvent drain_{};
  Value error_;
  std::string lost_node_;
};

}  // namespace daglane::daemon
