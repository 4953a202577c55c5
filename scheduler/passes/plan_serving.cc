// In a serving graph, each actor chooses among the executions that wait for it. The ranks of a
// meeting must all choose the same, so two kinds of task go before one:
//
//   ready    On each rank, with that rank's arguments. It gives null, or their error or skip.
//   choose   On rank 0, with every rank's `ready`, and the meeting's settings. For each execution
//   of
//            the batch that it picks, it gives the batch's size.
//
// Each rank then runs what `choose` has picked, in that order. All ranks have their arguments by
// then, so none waits for anything but the others' arrival.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/topological_order.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

// Every channel has a slot for each execution in flight, so large values get fewer by default.
constexpr int64_t kServingChannelBytes = 256 << 20;
// Room for what comes during one call of a method that takes only the latest.
constexpr int64_t kInflightForLatest = 16;

// A replica that is quick must find work even while the oldest execution waits for a slow one.
constexpr int64_t kInflightForReplica = 4;

// What a task says comes before what its method declares.
v1::MethodDef SettingsOf(const v1::TaskDef& def, const v1::Placement& actor) {
  const auto declared = std::ranges::find(actor.methods(), def.method(), &v1::MethodDef::name);
  v1::MethodDef settings = declared != actor.methods().end() ? *declared : v1::MethodDef();
  settings.clear_name();
  if (def.has_batch()) settings.set_batch(def.batch());
  if (def.has_max_wait_seconds()) settings.set_max_wait_seconds(def.max_wait_seconds());
  if (def.has_latest()) settings.set_latest(def.latest());
  if (def.generator()) settings.set_generator(true);
  return settings;
}

class ServingPlanner {
 public:
  ServingPlanner(ValidatedGraph& graph, const v1::Plan& plan) : graph_(graph), plan_(plan) {}

  absl::Status Plan() {
    graph_.is_serving = graph_.steps || graph_.options.order() == v1::GraphOptions::ORDER_NONE ||
                        std::ranges::any_of(plan_.actors(), &v1::Placement::has_replica);
    for (GraphTask& task : graph_.tasks) {
      if (task.is_call()) RETURN_IF_ERROR(TakeSettings(task));
    }
    if (graph_.options.has_max_requests() && !graph_.steps) {
      return BadGraph("options.max_requests",
                      "max_requests is for a graph that has 'repeat' or a generator.");
    }
    if (!graph_.is_serving) return absl::OkStatus();
    for (const GraphTask& task : graph_.tasks) RETURN_IF_ERROR(CheckSettings(task));
    FillOptions();
    if (!graph_.meetings.empty()) RETURN_IF_ERROR(AddPreludes());
    if (generator_ != nullptr) MarkWhatRunsOnce();
    return absl::OkStatus();
  }

 private:
  template <class... Parts>
  static absl::Status Refuse(const GraphTask& task, const Parts&... parts) {
    return BadGraph(ItemPath("tasks", task.source), Quote(task.name()), parts...);
  }

  absl::Status TakeSettings(GraphTask& task) {
    const v1::Placement& actor = plan_.actors(task.actor);
    v1::MethodDef settings = SettingsOf(*task.def, actor);
    graph_.is_serving |= actor.max_concurrency() > 1;
    if (settings.ByteSizeLong() == 0) return absl::OkStatus();
    graph_.is_serving = true;
    task.settings = std::make_shared<v1::MethodDef>(std::move(settings));
    if (!task.settings->generator() || task.def->is_copy()) return absl::OkStatus();
    if (generator_ != nullptr) {
      return Refuse(task, " is a generator, and so is ", Quote(generator_->name()),
                    ". A graph may have one.");
    }
    if (graph_.steps) return Refuse(task, " is a generator, so its graph cannot have 'repeat'.");
    generator_ = task.def;
    graph_.steps.emplace().set_is_generator(true);
    graph_.steps->set_num_outputs(
        static_cast<int>(graph_.outputs.size() - graph_.copied_outputs.size()));
    return absl::OkStatus();
  }

  absl::Status CheckSettings(const GraphTask& task) {
    const v1::Placement& actor = plan_.actors(task.actor);
    if (task.meeting && actor.max_concurrency() > 1) {
      return Refuse(task, " runs together with other ranks, so its actor ", Quote(actor.name()),
                    " cannot be concurrent. Give it max_concurrency 1.");
    }
    const v1::MethodDef& own = task.settings ? *task.settings : v1::MethodDef::default_instance();
    if (task.meeting) {
      const auto [first, is_new] = first_ranks_.emplace(*task.meeting, &own);
      if (!is_new && first->second->SerializeAsString() != own.SerializeAsString())
        return Refuse(task, " must have the same batch, max_wait and latest as the other ranks.");
    }
    if (own.max_wait_seconds() != 0 && own.batch() == 0)
      return Refuse(task, " has a wait for a batch, but no 'batch'.");
    if (own.latest() && own.batch() != 0)
      return Refuse(task, " cannot both take batches and take only the latest execution.");
    if (own.latest() && graph_.steps)
      return Refuse(task, " cannot take only the latest execution in a graph that streams.");
    if (own.generator() && (own.batch() != 0 || task.meeting || task.mesh))
      return Refuse(task, " is a generator, so it can neither take batches nor be a rank.");
    return absl::OkStatus();
  }

  // While each batch runs, the next can fill.
  void FillOptions() {
    v1::GraphOptions& options = graph_.options;
    int64_t wanted = 0;
    for (const v1::Placement& actor : plan_.actors()) {
      if (actor.max_concurrency() > 1) wanted += actor.max_concurrency();
      if (actor.has_replica()) wanted += kInflightForReplica;
    }
    for (const GraphTask& task : graph_.tasks) {
      if (task.settings == nullptr) continue;
      const int64_t calls = std::max(plan_.actors(task.actor).max_concurrency(), 1);
      wanted += task.settings->latest() ? kInflightForLatest : task.settings->batch() * (calls + 1);
    }
    int64_t largest = std::max<int64_t>(options.slot_bytes(), 1);
    for (const GraphValue& value : graph_.values) {
      if (!value.is_constant())
        largest = std::max(largest, static_cast<int64_t>(value.type.Bytes().value_or(0)));
    }
    wanted = std::min({wanted, kServingChannelBytes / largest, int64_t{kMaxInflight}});
    for (const GraphTask& task : graph_.tasks) {
      if (task.settings != nullptr) wanted = std::max<int64_t>(wanted, task.settings->batch());
    }
    if (!graph_.def->options().has_max_inflight())
      options.set_max_inflight(std::max(options.max_inflight(), static_cast<int>(wanted)));
    if (graph_.steps && !options.has_max_requests())
      options.set_max_requests(options.max_inflight());
  }

  // The ranks of a meeting are side by side, and stay so.
  absl::Status AddPreludes() {
    const std::vector<GraphTask> tasks = std::exchange(graph_.tasks, {});
    for (auto first = tasks.begin(); first != tasks.end();) {
      const auto end = std::find_if(first + 1, tasks.end(), [&](const GraphTask& task) {
        return !task.meeting || task.meeting != first->meeting;
      });
      first->meeting ? AddMeeting({first, end}) : graph_.tasks.push_back(*first);
      first = end;
    }
    RETURN_IF_ERROR(OrderTasks(graph_));
    FindReaders(graph_);
    return absl::OkStatus();
  }

  void AddMeeting(std::span<const GraphTask> ranks) {
    GraphTask choose{.def = ranks[0].def,
                     .source = ranks[0].source,
                     .actor = graph_.meetings[ranks[0].meeting.value()].actors[0],
                     .prelude = GraphTask::Prelude::kChoose,
                     .settings = ranks[0].settings};
    for (const GraphTask& rank : ranks) {
      choose.args.push_back(AddPrelude({.def = rank.def,
                                        .source = rank.source,
                                        .actor = rank.actor,
                                        .args = rank.args,
                                        .control = rank.control,
                                        .prelude = GraphTask::Prelude::kReady},
                                       absl::StrCat("(", rank.name(), " is ready)")));
    }
    const int choice =
        AddPrelude(std::move(choose), absl::StrCat("(choice for ", ranks[0].name(), ")"));
    for (GraphTask rank : ranks) {
      rank.args.resize(rank.operands().size());
      rank.args.push_back(choice);
      rank.control = v1::PlannedTask::CONTROL_CHOICE;
      graph_.tasks.push_back(std::move(rank));
    }
  }

  // Returns its result.
  int AddPrelude(GraphTask task, std::string name) {
    task.own_name = name;
    task.first_result = static_cast<int>(graph_.values.size());
    graph_.values.push_back({.name = std::move(name),
                             .origin = v1::PlannedValue::ORIGIN_TASK,
                             .source = task.source,
                             .writer = task.actor});
    return graph_.tasks.emplace_back(std::move(task)).first_result;
  }

  void MarkWhatRunsOnce() {
    for (GraphValue& value : graph_.values) value.once = !value.is_constant();
    auto is_of_a_step = [&](int arg) {
      return !graph_.values[arg].once && !graph_.values[arg].is_constant();
    };
    for (const GraphTask& task : graph_.tasks) {
      const bool is_generator = task.settings != nullptr && task.settings->generator();
      if (!is_generator && std::ranges::none_of(task.args, is_of_a_step)) continue;
      for (int i = 0; i < task.num_results; ++i) graph_.values[task.first_result + i].once = false;
    }
  }

  ValidatedGraph& graph_;
  const v1::Plan& plan_;
  const v1::TaskDef* generator_ = nullptr;
  // By meeting, the settings of the first rank that was met.
  absl::flat_hash_map<int, const v1::MethodDef*> first_ranks_;
};

}  // namespace

absl::Status PlanServing(ValidatedGraph& graph, const Environment& /*environment*/,
                         v1::Plan& plan) {
  return ServingPlanner(graph, plan).Plan();
}

}  // namespace daglane::scheduler
