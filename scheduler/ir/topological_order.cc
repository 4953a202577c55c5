#include "scheduler/ir/topological_order.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::scheduler {
namespace {

// A depth-first search with a stack of its own, since a chain may be 100,000 tasks long. A meeting
// or partition is one vertex, which goes by its lead and waits for all that any of its tasks does.
class Leveller {
 public:
  explicit Leveller(ValidatedGraph& graph)
      : graph_(graph),
        previous_call_(graph.tasks.size(), kNone),
        next_in_meeting_(graph.tasks.size(), kNone),
        marks_(graph.tasks.size()) {
    std::vector<int> last_call(graph.def->actors_size(), kNone);
    for (int index = 0; const GraphTask& task : graph.tasks) {
      if (task.is_call()) previous_call_[index] = std::exchange(last_call[task.actor], index);
      if (task.lead != index)
        next_in_meeting_[index] = std::exchange(next_in_meeting_[task.lead], index);
      ++index;
    }
  }

  absl::Status Visit(int root) {
    if (marks_[root] == Mark::kUnseen) Enter(root);
    while (!stack_.empty()) {
      auto& [lead, member, next] = stack_.back();
      if (member == kNone) {
        marks_[lead] = Mark::kDone;
        stack_.pop_back();
        continue;
      }
      if (next > graph_.tasks[member].args.size()) {
        member = next_in_meeting_[member];
        next = 0;
        continue;
      }
      const int awaited = Awaited(stack_.back());
      const int before = awaited == kNone ? kNone : graph_.tasks[awaited].lead;
      if (before == kNone || (before == lead && graph_.tasks[lead].partition)) {
        ++next;
      } else if (marks_[before] == Mark::kDone) {
        graph_.tasks[lead].level =
            std::max(graph_.tasks[lead].level, graph_.tasks[before].level + 1);
        ++next;
      } else if (marks_[before] == Mark::kUnseen) {
        Enter(before);
      } else {
        return CycleThrough(awaited);
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kNone = -1;
  static constexpr size_t kMostSpelledOut = 12;

  enum class Mark : uint8_t { kUnseen, kOnStack, kDone };

  struct Frame {
    int lead;
    // Which of its tasks is being examined, and which predecessor of that.
    int member;
    size_t next;
  };

  void Enter(int lead) {
    marks_[lead] = Mark::kOnStack;
    stack_.push_back({lead, lead, 0});
  }

  // A task has one predecessor for each argument, and then the previous call.
  int Awaited(const Frame& frame) const {
    const GraphTask& task = graph_.tasks[frame.member];
    if (frame.next == task.args.size()) return previous_call_[frame.member];
    const GraphValue& value = graph_.values[task.args[frame.next]];
    return value.is_result() ? value.task : kNone;
  }

  absl::Status CycleThrough(int first) const {
    const std::span<const Frame> cycle(
        std::ranges::find(stack_, graph_.tasks[first].lead, &Frame::lead), stack_.end());
    auto name_of = [&](int task) { return Quote(graph_.tasks[task].name()); };
    std::string text = name_of(first);
    bool by_call_order = false;
    for (size_t i = 0; i < cycle.size(); ++i) {
      const GraphTask& task = graph_.tasks[cycle[i].member];
      const bool is_call_order = cycle[i].next == task.args.size();
      by_call_order |= is_call_order;
      if (i == kMostSpelledOut)
        absl::StrAppend(&text, ", and so on through ", cycle.size(), " tasks");
      if (i >= kMostSpelledOut) continue;
      const bool is_another = cycle[i].member != (i == 0 ? first : Awaited(cycle[i - 1]));
      const std::string next = name_of(Awaited(cycle[i]));
      absl::StrAppend(
          &text, i == 0 ? " " : ", which ",
          is_another ? "runs together with " + name_of(cycle[i].member) + ", which " : "",
          is_call_order ? absl::StrCat("runs on ", Quote(graph_.def->actors(task.actor).name()),
                                       " after ", next)
                        : "reads " + next);
    }
    return BadGraph(
        ItemPath("tasks", graph_.tasks[first].source), "the graph has a cycle: ", text, ".",
        by_call_order ? " An actor's methods run in the order in which they are listed." : "");
  }

  ValidatedGraph& graph_;
  std::vector<int> previous_call_;
  std::vector<int> next_in_meeting_;
  std::vector<Mark> marks_;
  std::vector<Frame> stack_;
};

void LinkResults(ValidatedGraph& graph) {
  for (int index = 0; const GraphTask& task : graph.tasks) {
    for (int i = 0; i < task.num_results; ++i) graph.values[task.first_result + i].task = index;
    ++index;
  }
}

void FindLeads(ValidatedGraph& graph) {
  // By meeting, or by the complement of a partition.
  absl::flat_hash_map<int, int> leads;
  for (int index = 0; GraphTask& task : graph.tasks) {
    task.level = 0;
    task.lead = index++;
    if (task.meeting) task.lead = leads.emplace(*task.meeting, task.lead).first->second;
    if (task.partition) task.lead = leads.emplace(~*task.partition, task.lead).first->second;
  }
}

}  // namespace

absl::Status OrderTasks(ValidatedGraph& graph) {
  LinkResults(graph);
  FindLeads(graph);
  Leveller leveller(graph);
  for (GraphTask& task : graph.tasks) {
    RETURN_IF_ERROR(leveller.Visit(task.lead));
    task.level = graph.tasks[task.lead].level;
  }
  auto place = [](const GraphTask& task) { return std::pair(task.level, task.lead); };
  if (std::ranges::is_sorted(graph.tasks, {}, place)) return absl::OkStatus();
  std::ranges::stable_sort(graph.tasks, {}, place);
  LinkResults(graph);
  return absl::OkStatus();
}

std::vector<GraphTask> DropUnusedTasks(ValidatedGraph& graph) {
  std::vector<bool> used(graph.values.size());
  for (const int output : graph.outputs) used[output] = true;
  // By lead, since every task of a meeting is needed if any is.
  std::vector<bool> needed(graph.tasks.size());
  auto can_go = [&](const GraphTask& task) { return !needed[task.lead] && !task.is_call(); };
  std::vector<GraphTask> unused;
  for (auto next = graph.tasks.rbegin(); const GraphTask& task : std::views::reverse(graph.tasks)) {
    for (; next != graph.tasks.rend() && next->lead == task.lead; ++next) {
      const auto results = used.begin() + next->first_result;
      if (std::count(results, results + next->num_results, true) != 0) needed[task.lead] = true;
    }
    if (!needed[task.lead]) unused.push_back(task);
    if (can_go(task)) continue;
    for (const int arg : task.args) used[arg] = true;
  }
  std::erase_if(graph.tasks, can_go);
  LinkResults(graph);
  return unused;
}

}  // namespace daglane::scheduler
