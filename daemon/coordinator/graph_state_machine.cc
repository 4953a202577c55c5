#include "daemon/coordinator/graph_state_machine.h"

#include <utility>

namespace daglane::daemon {

using enum GraphAction;
using Kind = GraphEvent::Kind;

GraphStateMachine::Transition GraphStateMachine::Handle(const GraphEvent& event, Deadline now) {
  Transition transition{.from = state_, .after = now - entered_};
  transition.actions = Apply(event);
  if (state_ != transition.from) entered_ = now;
  return transition;
}

GraphStateMachine::Actions GraphStateMachine::Apply(const GraphEvent& event) {
  const bool counts = !has_ended() && event.generation == generation_;
  switch (event.kind) {
    case Kind::kDeployed:
      if (counts && state_ != GraphState::kDraining) state_ = GraphState::kRunning;
      return {};
    case Kind::kActorRestarting:
      return counts ? Restart(event) : Actions();
    case Kind::kFailed:
      return counts ? Fail(event.error) : Actions();
    case Kind::kNodeDraining:
      return counts ? Drain(event) : Actions();
    case Kind::kDrained:
      return state_ == GraphState::kDraining ? FinishDrain() : Actions();
    case Kind::kNodeLost:
      return counts ? LoseNode(event) : Actions();
    case Kind::kTornDown:
      return TearDown(event.error);
  }
  return {};
}

// A graph that has never run is not worth rewiring, and neither is one that is about to end.
GraphStateMachine::Actions GraphStateMachine::Restart(const GraphEvent& event) {
  if (state_ == GraphState::kStarting || state_ == GraphState::kDraining) return Fail(event.error);
  state_ = GraphState::kRestarting;
  ++generation_;
  return {kSuspendFeeder, kRedeploy};
}

GraphStateMachine::Actions GraphStateMachine::Drain(const GraphEvent& event) {
  if (state_ == GraphState::kDraining) return {};
  drain_ = event;
  // Only a graph that is running has executions to wait for.
  if (state_ != GraphState::kRunning) return FinishDrain();
  state_ = GraphState::kDraining;
  return {kDrainFeeder};
}

GraphStateMachine::Actions GraphStateMachine::FinishDrain() {
  return drain_.node.empty() ? Fail(drain_.error) : LoseNode(drain_);
}

GraphStateMachine::Actions GraphStateMachine::Fail(const Value& error) {
  state_ = GraphState::kFailed;
  error_ = error;
  return {kCloseFeeder, kEndDeployments};
}

// A worker may be waiting for the lost node, so the channels are cut off rather than freed. The
// other nodes do not wait for a teardown to stop the graph's actors.
GraphStateMachine::Actions GraphStateMachine::LoseNode(const GraphEvent& event) {
  state_ = GraphState::kClosed;
  error_ = event.error;
  lost_node_ = event.node;
  return {kCloseFeeder, kCloseDeployments};
}

GraphStateMachine::Actions GraphStateMachine::TearDown(const Value& error) {
  if (state_ == GraphState::kClosed) return {};
  Actions actions = has_ended() ? Actions() : Fail(error);
  state_ = GraphState::kClosed;
  actions.push_back(kCloseDeployments);
  return actions;
}

}  // namespace daglane::daemon
