#include "scheduler/sharding/emitter.h"

#include <algorithm>
#include <cmath>

#include "absl/log/check.h"
#include "core/value/proto_codec.h"

namespace daglane::scheduler::sharding {
namespace {

// One value for each rank.
using Shards = std::vector<int>;

v1::Value AttrsOf(const CommSpec& step) {
  std::vector<Value::Entry> attrs;
  if (step.collective == CollectiveOp::kAllToAll) {
    attrs = {{"concat_dim", step.join_dim()}, {"split_dim", step.split_dim()}};
  } else if (step.collective != CollectiveOp::kAllReduce) {
    attrs = {{"dim", std::max(step.join_dim(), step.split_dim())}};
  }
  v1::Value message;
  CHECK_OK(ToProto(Value::Map(attrs), &message));
  return message;
}

class Emitter {
 public:
  Emitter(const MeshProblem& mesh_problem, ValidatedGraph& graph)
      : mesh_problem_(mesh_problem),
        problem_(mesh_problem.problem),
        mesh_(problem_.mesh),
        graph_(graph),
        actors_(graph.meshes[mesh_problem.mesh]),
        cost_model_(problem_),
        holdings_(cost_model_.initial()) {}

  void Add(size_t position, int choice, v1::Sharding::Choice& report) {
    const Operation& operation = problem_.operations[position];
    const Strategy& strategy = operation.strategies.usable[choice];
    task_ = &graph_.tasks[mesh_problem_.tasks[position]];
    report_ = &report;
    report.set_task(task_->name());
    report.set_strategy(strategy.name);
    for (size_t i = 0; i < operation.args.size(); ++i)
      report.add_args(Spell(operation.args[i], strategy.args[i]));
    report.set_result(Spell(operation.result, strategy.result));
    report.mutable_dropped()->Assign(operation.strategies.dropped.begin(),
                                     operation.strategies.dropped.end());
    report.set_seconds(strategy.multiply_adds * problem_.costs.multiply_add);

    // The cost model asks for the arguments first, and then for other layouts of the result.
    std::vector<const Supply*> of_result;
    cost_model_.Apply(
        operation, strategy, holdings_,
        [&](int variable, const ShardingSpec& layout, const Supply& supply) {
          report.set_weight_bytes(report.weight_bytes() + std::llround(supply.charge.bytes));
          if (variable == operation.result) return of_result.push_back(&supply);
          Admit(variable, layout);
          for (const CommSpec& step : supply.steps) Transfer(variable, step);
        });
    awaited_pin_ = problem_.variables[operation.result].pin;
    AddTasks(operation, strategy);
    for (const Supply* supply : of_result) {
      for (const CommSpec& step : supply->steps) Transfer(operation.result, step);
      // As in the cost model, the layouts on the way to a pin are forgotten.
      if (!std::exchange(awaited_pin_, std::nullopt)) continue;
      for (const CommSpec& step : supply->steps) shards_.erase({operation.result, step.from});
    }
  }

  std::vector<GraphTask> tasks;

 private:
  std::string Spell(int variable, const ShardingSpec& layout) const {
    return layout.ToString(problem_.variables[variable].type.shape.size());
  }

  // Returns the values that hold a variable under a new sharding. They are added to the graph
  // unless it has declared them.
  const Shards& Declare(int variable, const ShardingSpec& layout) {
    const Variable& facts = problem_.variables[variable];
    const int whole = mesh_problem_.values[variable];
    const bool is_made = facts.source == Variable::Source::kMade;
    const bool is_weight =
        facts.source == Variable::Source::kWeight && layout == facts.pin.value_or(layout);
    Shards& shards = shards_[{variable, layout}];
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      if (is_made && layout.is_whole() && rank == 0 && layout == awaited_pin_.value_or(layout)) {
        shards.push_back(whole);
      } else if (is_made && !layout.is_whole() && layout == facts.pin) {
        shards.push_back(whole + 1 + rank);
      } else {
        const GraphValue& original = graph_.values[whole];
        shards.push_back(static_cast<int>(graph_.values.size()));
        graph_.values.push_back(
            {.name = absl::StrCat(original.name, "[", Spell(variable, layout), "].", rank),
             .origin = is_weight ? original.origin : v1::PlannedValue::ORIGIN_TASK,
             .source = is_weight ? original.source : task_->source,
             .writer = actors_[rank],
             .type = original.type,
             .cuts = is_weight ? layout.CutsOf(rank, mesh_) : std::vector<Cut>()});
      }
      if (layout.is_whole()) continue;
      ValueType& type = graph_.values[shards.back()].type = facts.type.LocalType(layout, mesh_);
      // The graph's author sees the parts in a pinned layout, so those keep their dtype.
      if (layout == facts.pin) type.dtype = facts.type.dtype;
    }
    return shards;
  }

  // Brings a variable that the mesh does not make into the layout from which the cost model starts.
  void Admit(int variable, const ShardingSpec& wanted) {
    const Variable& facts = problem_.variables[variable];
    if (facts.source == Variable::Source::kMade) return;
    const bool is_weight = facts.source == Variable::Source::kWeight;
    const ShardingSpec start = facts.pin.value_or(is_weight ? wanted : ShardingSpec());
    if (shards_.contains({variable, start})) return;
    if (is_weight && facts.pin)
      report_->set_weight_bytes(report_->weight_bytes() +
                                std::llround(facts.type.Bytes(start, mesh_)));
    if (is_weight && !start.is_whole()) {
      Declare(variable, start);
      return;
    }
    const ShardingSpec whole;
    shards_[{variable, whole}].assign(mesh_.size(), mesh_problem_.values[variable]);
    const auto slices = Reshard(facts.type, {&whole, 1}, start, mesh_, {.collective = 1});
    for (const CommSpec& step : slices.value_or(std::vector<CommSpec>())) Transfer(variable, step);
  }

  GraphTask& AddTask(GraphTask task, int rank, int result) {
    task.def = task_->def;
    task.source = task_->source;
    task.actor = actors_[rank];
    task.own_name = graph_.values[result].name;
    task.first_result = result;
    return tasks.emplace_back(std::move(task));
  }

  void AddTasks(const Operation& operation, const Strategy& strategy) {
    const Shards& results = Declare(operation.result, strategy.result);
    std::vector<Shards> args;
    for (size_t i = 0; i < operation.args.size(); ++i) {
      const Shards& held = shards_.at({operation.args[i], strategy.args[i]});
      // A method gets the terms of a sum in the dtype that it expects.
      const bool converts = task_->op == nullptr && strategy.args[i].is_partial();
      args.push_back(converts ? StandInsOf(held, problem_.variables[operation.args[i]].type.dtype)
                              : held);
      Convert(held, args.back());
    }
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      GraphTask& task = AddTask({.op = task_->op, .dim = task_->dim, .keywords = task_->keywords},
                                rank, results[rank]);
      for (const Shards& arg : args) task.args.push_back(arg[rank]);
      const Operand& whole = problem_.variables[operation.result].type;
      if (task.op != nullptr && whole.LocalDType(strategy.result) != whole.dtype)
        task.result_dtype = graph_.values[results[rank]].type.dtype;
      if (task.op == nullptr || task.op->op != Op::kLinear) continue;
      // The bias goes into only the first term of a sum.
      for (int axis = 0; axis < kMeshAxes; ++axis) {
        if (strategy.result.axes[axis] == ShardingSpec::kPartial &&
            mesh_.Coordinate(rank, axis) != 0)
          task.args.resize(2);
      }
    }
  }

  // The cost model keeps no slices, so one may be there already.
  void Transfer(int variable, const CommSpec& step) {
    if (shards_.contains({variable, step.to})) return;
    const DType dtype = problem_.variables[variable].type.LocalDType(step.from);
    const Shards& held = shards_.at({variable, step.from});
    const Shards& wanted = Declare(variable, step.to);
    const Shards from = StandInsOf(held, dtype);
    const Shards to = StandInsOf(wanted, dtype);
    Convert(held, from);
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      const std::vector<int> group = step.GroupOf(rank, mesh_);
      const auto place = static_cast<int>(std::ranges::find(group, rank) - group.begin());
      if (!step.collective) {
        const Cut cut{step.split_dim(), place, static_cast<int>(group.size())};
        AddTask({.op = FindOp("identity"), .cut = cut, .args = {from[rank]}}, rank, to[rank]);
      } else if (place == 0) {
        AddMeeting(*step.collective, AttrsOf(step), group, from, to);
      }
    }
    Convert(to, wanted);
    v1::Sharding::Transfer& transfer = *report_->add_transfers();
    transfer.set_value(graph_.values[mesh_problem_.values[variable]].name);
    transfer.set_op(step.collective ? kCollectiveNames[static_cast<size_t>(*step.collective)]
                                    : "slice");
    transfer.set_from(Spell(variable, step.from));
    transfer.set_to(Spell(variable, step.to));
    transfer.set_bytes(std::llround(step.bytes));
    transfer.set_seconds(step.price.seconds);
    report_->set_seconds(report_->seconds() + step.price.seconds);
  }

  // New values that are like those but of that dtype, or those themselves if they have it.
  Shards StandInsOf(Shards shards, DType dtype) {
    for (int& shard : shards) {
      const GraphValue& original = graph_.values[shard];
      if (original.type.dtype == dtype) continue;
      GraphValue value{.name = absl::StrCat(original.name, " as ", Name(dtype)),
                       .origin = v1::PlannedValue::ORIGIN_TASK,
                       .source = task_->source,
                       .writer = original.writer,
                       .type = {dtype, original.type.shape}};
      shard = static_cast<int>(graph_.values.size());
      graph_.values.push_back(std::move(value));
    }
    return shards;
  }

  void Convert(const Shards& from, const Shards& to) {
    for (int rank = 0; rank < mesh_.size() && from != to; ++rank) {
      AddTask({.op = FindOp("identity"),
               .result_dtype = graph_.values[to[rank]].type.dtype,
               .args = {from[rank]}},
              rank, to[rank]);
    }
  }

  void AddMeeting(CollectiveOp op, v1::Value attrs, std::span<const int> group, const Shards& from,
                  const Shards& to) {
    const auto number = static_cast<int>(graph_.meetings.size());
    GraphMeeting& meeting = graph_.meetings.emplace_back();
    meeting.collective = *Collective::Parse(op, *FromProto(attrs), static_cast<int>(group.size()));
    meeting.attrs = std::move(attrs);
    for (const int rank : group) {
      meeting.actors.push_back(actors_[rank]);
      AddTask({.collective = op, .meeting = number, .args = {from[rank]}}, rank, to[rank]);
    }
  }

  const MeshProblem& mesh_problem_;
  const Problem& problem_;
  const Mesh& mesh_;
  ValidatedGraph& graph_;
  const std::vector<int>& actors_;
  CostModel cost_model_;
  std::vector<Holdings> holdings_;
  // By variable and layout.
  absl::node_hash_map<std::pair<int, ShardingSpec>, Shards> shards_;
  // For the operation that is being added.
  const GraphTask* task_ = nullptr;
  std::optional<ShardingSpec> awaited_pin_;
  v1::Sharding::Choice* report_ = nullptr;
};

}  // namespace

std::vector<GraphTask> Emit(const MeshProblem& mesh_problem, const Solution& solution,
                            ValidatedGraph& graph, v1::Sharding& report) {
  Emitter emitter(mesh_problem, graph);
  for (size_t position = 0; position < solution.choices.size(); ++position) {
    v1::Sharding::Choice& choice = *report.add_choices();
    emitter.Add(position, solution.choices[position], choice);
    report.set_seconds(report.seconds() + choice.seconds());
    report.set_weight_bytes(report.weight_bytes() + choice.weight_bytes());
    for (const v1::Sharding::Transfer& transfer : choice.transfers())
      report.set_received_bytes(report.received_bytes() + transfer.bytes());
  }
  report.set_is_optimal(solution.is_optimal);
  return std::move(emitter.tasks);
}

}  // namespace daglane::scheduler::sharding
