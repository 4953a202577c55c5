// Lays every step of every actor on one timeline, and gives each actor its own steps in that order.
// Since nobody then waits for a step that comes later on the timeline, nobody waits in a circle.
//
// A value in a slot is sent as soon as it exists and received as late as possible. An NCCL transfer
// is one moment on the timeline for both ends. It comes after all tasks of its writer's level, so
// that independent tasks run side by side before their actors meet.
#include <numeric>

#include "scheduler/ir/plan_queries.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

class Timeline {
 public:
  Timeline(const ValidatedGraph& graph, v1::Plan& plan)
      : graph_(graph),
        plan_(plan),
        first_edges_(plan.values_size() + 1),
        steps_(plan.actors_size() + 1) {
    // Edges are sorted by value, and then by reader in the order of their first use.
    for (const v1::Edge& edge : plan.edges()) ++first_edges_[edge.value() + 1];
    std::partial_sum(first_edges_.begin(), first_edges_.end(), first_edges_.begin());
    next_edges_ = first_edges_;
    sent_.resize(plan.channels_size());
  }

  void Start() {
    for (int value = 0; value < plan_.values_size(); ++value) {
      const v1::PlannedValue::Origin origin = plan_.values(value).origin();
      if (origin == v1::PlannedValue::ORIGIN_TASK) continue;
      Send(value);
      if (origin != v1::PlannedValue::ORIGIN_START) continue;
      for (const v1::Edge* edge : EdgesOf(value))
        Append(edge->reader(), v1::Step::kReceive, edge->channel());
    }
  }

  // One task, or those of a partition.
  void Run(int first, int count) {
    const std::span tasks = std::span(graph_.tasks).subspan(first, count);
    for (const GraphTask& task : tasks) {
      for (const int arg : task.args) {
        if (!IsFusedWith(graph_, task, arg)) Receive(arg, task.actor);
      }
    }
    steps_[tasks[0].actor + 1].push_back({v1::Step::kRun, first, count - 1});
    for (const GraphTask& task : tasks) {
      for (int i = 0; i < task.num_results; ++i) Send(task.first_result + i);
    }
  }

  void FinishLevel() {
    for (const v1::Edge* edge : std::exchange(meetings_, {})) {
      Append(edge->writer(), v1::Step::kSend, edge->channel());
      Append(edge->reader(), v1::Step::kReceive, edge->channel());
    }
  }

  // Unless `actor` has the value already.
  void Receive(int value, int actor) {
    int& next = next_edges_[value];
    if (next == first_edges_[value + 1] || plan_.edges(next).reader() != actor) return;
    const v1::Edge& edge = plan_.edges(next++);
    if (!IsRendezvous(edge.transport())) Append(actor, v1::Step::kReceive, edge.channel());
  }

  // One program at a time, so that each lies together in memory for those who follow it.
  void WritePrograms() {
    for (int actor = kClient; actor < plan_.actors_size(); ++actor) {
      v1::Program& program = actor == kClient ? *plan_.mutable_feeder() : *plan_.add_programs();
      program.mutable_steps()->Reserve(static_cast<int>(steps_[actor + 1].size()));
      for (const auto& [action, index, num_fused] : steps_[actor + 1]) {
        v1::Step& step = *program.add_steps();
        action == v1::Step::kRun    ? step.set_run(index)
        : action == v1::Step::kSend ? step.set_send(index)
                                    : step.set_receive(index);
        step.set_num_fused(num_fused);
      }
    }
  }

 private:
  struct Step {
    v1::Step::ActionCase action;
    int index;
    int num_fused = 0;
  };

  std::span<const v1::Edge* const> EdgesOf(int value) const {
    return {plan_.edges().data() + first_edges_[value],
            plan_.edges().data() + first_edges_[value + 1]};
  }

  void Append(int actor, v1::Step::ActionCase action, int index) {
    steps_[actor + 1].push_back({action, index});
  }

  void Send(int value) {
    for (const v1::Edge* edge : EdgesOf(value)) {
      if (IsRendezvous(edge->transport())) {
        meetings_.push_back(edge);
      } else if (edge->has_channel() && !sent_[edge->channel()]) {
        sent_[edge->channel()] = true;
        Append(edge->writer(), v1::Step::kSend, edge->channel());
      }
    }
  }

  const ValidatedGraph& graph_;
  v1::Plan& plan_;
  // For each value, its first edge, and the first whose reader has yet to need it.
  std::vector<int> first_edges_;
  std::vector<int> next_edges_;
  // Each actor's, after the client's.
  std::vector<std::vector<Step>> steps_;
  std::vector<bool> sent_;
  std::vector<const v1::Edge*> meetings_;
};

}  // namespace

absl::Status Schedule(const ValidatedGraph& graph, const Environment& /*environment*/,
                      v1::Plan& plan) {
  Timeline timeline(graph, plan);
  timeline.Start();
  const std::vector<GraphTask>& tasks = graph.tasks;
  for (int first = 0, end = 1; first < std::ssize(tasks); first = end++) {
    if (first > 0 && tasks[first].level != tasks[first - 1].level) timeline.FinishLevel();
    const std::optional<int> partition = tasks[first].partition;
    while (partition && end < std::ssize(tasks) && tasks[end].partition == partition) ++end;
    timeline.Run(first, end - first);
  }
  for (const int output : graph.outputs) timeline.Receive(output, kClient);
  timeline.WritePrograms();
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
