#include "scheduler/validate/resolve_names.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::scheduler {
namespace {

int NumResults(const v1::TaskDef& task) {
  return task.has_op() && FindCollective(task.op()) ? task.args_size()
                                                    : std::max(task.num_returns(), 1);
}

template <class Def>
const v1::TransportHint* HintOf(const Def& def) {
  return def.has_with_tensor_transport() ? &def.with_tensor_transport() : nullptr;
}

template <class Def>
const v1::Layout* LayoutOf(const Def& def) {
  return def.has_layout() ? &def.layout() : nullptr;
}

class Resolver {
 public:
  explicit Resolver(const v1::GraphDef& def) : def_(def) { graph_.def = &def; }

  absl::StatusOr<ValidatedGraph> Resolve() && {
    RETURN_IF_ERROR(CheckLimits());
    ASSIGN_OR_RETURN(graph_.options, CompleteOptions(def_.options()));
    RETURN_IF_ERROR(DeclareActors());
    RETURN_IF_ERROR(DeclareMeshes());
    RETURN_IF_ERROR(Reserve());
    RETURN_IF_ERROR(DeclareInputsAndConstants());
    for (int i = 0; i < def_.tasks_size(); ++i) RETURN_IF_ERROR(DeclareTask(i));
    // A task may use a result that is listed after it.
    for (GraphTask& task : graph_.tasks) RETURN_IF_ERROR(ResolveArguments(task));
    RETURN_IF_ERROR(ResolveOutputs());
    if (def_.has_repeat()) RETURN_IF_ERROR(ResolveRepeat(def_.repeat()));
    AddCopiesOfOutputs();
    RETURN_IF_ERROR(ResolveCommunicators());
    RETURN_IF_ERROR(ResolveGroups());
    return std::move(graph_);
  }

 private:
  static absl::Status Limit(std::string_view path, std::string_view what, int64_t count, int most) {
    if (count <= most) return absl::OkStatus();
    return BadGraph(path, "a graph may have at most ", most, " ", what, ", not ", count, ".");
  }

  absl::Status CheckLimits() const {
    if (def_.name().size() > kMaxNameBytes) {
      return BadGraph("name", "a name may have at most ", kMaxNameBytes, " bytes.");
    }
    RETURN_IF_ERROR(Limit("actors", "actors", def_.actors_size(), kMaxActors));
    return Limit("tasks", "tasks", def_.tasks_size(), kMaxTasks);
  }

  absl::Status Reserve() {
    int64_t values = int64_t{def_.inputs_size()} + def_.constants_size();
    for (const v1::TaskDef& task : def_.tasks())
      values += NumResults(task) + std::ssize(RanksOf(task));
    RETURN_IF_ERROR(Limit("tasks", "inputs, constants and results", values, kMaxValues));
    // `values_` has views of the names in here, so it must never move.
    graph_.values.reserve(values);
    values_.reserve(values);
    graph_.tasks.reserve(def_.tasks_size());
    return absl::OkStatus();
  }

  absl::Status DeclareActors() {
    absl::flat_hash_set<std::string_view> existing;
    for (int i = 0; i < def_.actors_size(); ++i) {
      const v1::ActorDef& actor = def_.actors(i);
      const std::string path = ItemPath("actors", i);
      RETURN_IF_ERROR(CheckActor(actor, path));
      if (!actors_.emplace(actor.name(), i).second) {
        return BadGraph(path + ".name", "there is already an actor called ", Quote(actor.name()),
                        ".");
      }
      if (actor.has_existing() && !existing.insert(actor.existing()).second) {
        return BadGraph(path + ".existing", "the graph already uses ", Quote(actor.existing()),
                        " under another name.");
      }
    }
    return absl::OkStatus();
  }

  absl::Status DeclareMeshes() {
    for (const v1::MeshDef& mesh : def_.meshes()) {
      const std::string path = ItemPath("meshes", meshes_.size());
      RETURN_IF_ERROR(CheckMesh(mesh, path));
      if (!meshes_.emplace(mesh.name(), meshes_.size()).second)
        return BadGraph(path + ".name", "there is already a mesh called ", Quote(mesh.name()), ".");
      ASSIGN_OR_RETURN(graph_.meshes.emplace_back(), ResolveRanks(mesh, path));
    }
    return absl::OkStatus();
  }

  // The actors of its mesh, if it has one.
  std::span<const int> RanksOf(const v1::TaskDef& task) const {
    const auto found = meshes_.find(task.mesh());
    if (found == meshes_.end()) return {};
    return graph_.meshes[found->second];
  }

  absl::Status DeclareInputsAndConstants() {
    for (int i = 0; i < def_.inputs_size(); ++i) {
      const v1::InputDef& input = def_.inputs(i);
      RETURN_IF_ERROR(CheckInput(input, ItemPath("inputs", i)));
      RETURN_IF_ERROR(Declare({.name = input.name(),
                               .origin = v1::PlannedValue::ORIGIN_INPUT,
                               .source = i,
                               .type = TypeFromProto(input),
                               .hint = HintOf(input),
                               .layout = LayoutOf(input)}));
    }
    for (int i = 0; i < def_.constants_size(); ++i) {
      RETURN_IF_ERROR(CheckConstant(def_.constants(i), ItemPath("constants", i)));
      RETURN_IF_ERROR(Declare({.name = def_.constants(i).name(),
                               .origin = v1::PlannedValue::ORIGIN_CONSTANT,
                               .source = i,
                               .layout = LayoutOf(def_.constants(i))}));
    }
    return absl::OkStatus();
  }

  absl::Status DeclareTask(int index) {
    const v1::TaskDef& def = def_.tasks(index);
    const std::string path = ItemPath("tasks", index);
    RETURN_IF_ERROR(CheckTask(def, path));
    if (const std::optional<CollectiveOp> op = FindCollective(def.op()))
      return DeclareCollective(index, *op);
    GraphTask& task = graph_.tasks.emplace_back(
        GraphTask{.def = &def,
                  .source = index,
                  .op = def.has_op() ? FindOp(IsCoalesce(def) ? "identity" : def.op()) : nullptr,
                  .first_result = static_cast<int>(graph_.values.size()),
                  .num_results = NumResults(def)});
    ASSIGN_OR_RETURN(task.actor, ActorOf(def, path));
    if (!def.mesh().empty()) task.mesh = meshes_.at(def.mesh());
    task.is_unplaced = task.op != nullptr && task.actor == GraphTask::kAsItsArgument;
    if (IsFold(def)) task.fold = std::make_shared<v1::Fold>();
    if (def.attrs().contains("dim")) task.dim = def.attrs().at("dim").int_value();

    if (task.num_results > 1) RETURN_IF_ERROR(Claim(def.name(), ~index, path));
    for (int i = 0; i < task.num_results; ++i) {
      RETURN_IF_ERROR(
          Declare({.name = task.num_results == 1 ? def.name() : absl::StrCat(def.name(), ".", i),
                   .origin = v1::PlannedValue::ORIGIN_TASK,
                   .source = index,
                   .task = static_cast<int>(graph_.tasks.size()) - 1,
                   .writer = task.actor,
                   .type = def.returns().empty() ? ValueType() : TypeFromProto(def.returns(i)),
                   .hint = HintOf(def),
                   .layout = LayoutOf(def)}));
    }
    auto is_whole = [](std::string_view word) { return absl::EqualsIgnoreCase(word, "R"); };
    return std::ranges::all_of(def.layout().dims(), is_whole) ? absl::OkStatus()
                                                              : DeclareShards(task);
  }

  // They count as further results until the task is sharded.
  absl::Status DeclareShards(GraphTask& task) {
    for (int rank = 0; const int actor : RanksOf(*task.def)) {
      ++task.num_results;
      RETURN_IF_ERROR(Declare({.name = absl::StrCat(task.def->name(), ".", rank++),
                               .origin = v1::PlannedValue::ORIGIN_TASK,
                               .source = task.source,
                               .task = static_cast<int>(graph_.tasks.size()) - 1,
                               .writer = actor,
                               .hint = HintOf(*task.def)}));
    }
    return absl::OkStatus();
  }

  absl::Status DeclareCollective(int index, CollectiveOp op) {
    const v1::TaskDef& def = def_.tasks(index);
    RETURN_IF_ERROR(Claim(def.name(), ~index, ItemPath("tasks", index)));
    for (int rank = 0; rank < def.args_size(); ++rank) {
      graph_.tasks.push_back({.def = &def,
                              .source = index,
                              .actor = GraphTask::kAsItsArgument,
                              .collective = op,
                              .own_name = absl::StrCat(def.name(), ".", rank),
                              .args = {rank},
                              .first_result = static_cast<int>(graph_.values.size())});
      RETURN_IF_ERROR(Declare({.name = graph_.tasks.back().own_name,
                               .origin = v1::PlannedValue::ORIGIN_TASK,
                               .source = index,
                               .task = static_cast<int>(graph_.tasks.size()) - 1,
                               .hint = HintOf(def)}));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> ActorOf(const v1::TaskDef& task, const std::string& path) const {
    if (!task.mesh().empty()) {
      if (RanksOf(task).empty()) {
        return BadGraph(path + ".mesh", "there is no mesh called ", Quote(task.mesh()), ".",
                        Suggest(task.mesh(), def_.meshes(), std::mem_fn(&v1::MeshDef::name)));
      }
      for (const int actor : RanksOf(task)) RETURN_IF_ERROR(CheckHasMethod(actor, task, path));
      return RanksOf(task)[0];
    }
    if (task.actor().empty() && task.has_op() && !actors_.empty()) return GraphTask::kAsItsArgument;
    if (task.actor().empty())
      return BadGraph(path, Quote(task.name()), " needs an 'actor' to run on.");
    const auto found = actors_.find(task.actor());
    if (found == actors_.end()) return NoSuchActor(path + ".actor", task.actor());
    RETURN_IF_ERROR(CheckHasMethod(found->second, task, path));
    return found->second;
  }

  absl::Status CheckHasMethod(int actor, const v1::TaskDef& task, const std::string& path) const {
    const v1::ActorDef& def = def_.actors(actor);
    if (!task.has_method() || def.code_case() != v1::ActorDef::CODE_NOT_SET)
      return absl::OkStatus();
    return BadGraph(path + ".method", Quote(def.name()), " has no class, so it has no method ",
                    Quote(task.method()), ". Give it 'cpp', or use a built-in 'op'.");
  }

  absl::Status Declare(GraphValue value) {
    const auto index = static_cast<int>(graph_.values.size());
    const GraphValue& stored = graph_.values.emplace_back(std::move(value));
    if (values_.emplace(stored.name, index).second) return absl::OkStatus();
    return Claim(stored.name, index, stored.Path());
  }

  absl::Status Claim(std::string_view name, int meaning, const std::string& path) {
    if (values_.emplace(name, meaning).second) return absl::OkStatus();
    return BadGraph(path + ".name", "there is already an input, constant or task called ",
                    Quote(name), ".");
  }

  // The error does not say where the name was used.
  absl::StatusOr<int> Find(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) {
      return BadGraph("", "there is no input, constant or task called ", Quote(name), ".",
                      Suggest(name, graph_.values, std::mem_fn(&GraphValue::name)));
    }
    if (found->second >= 0) return found->second;
    return BadGraph("", Quote(name), " has ",
                    Count(NumResults(def_.tasks(~found->second)), "result"), ". Name one, such as ",
                    Quote(absl::StrCat(name, ".0")), ".");
  }

  absl::Status ResolveArguments(GraphTask& task) const {
    const v1::TaskDef& def = *task.def;
    for (const auto& [keyword, name] : def.kwargs()) task.keywords.push_back(keyword);
    std::ranges::sort(task.keywords);
    const int positional = def.args_size();
    // Until now, a collective's task holds its rank, and it takes only that argument.
    const int first = task.collective ? std::exchange(task.args, {})[0] : 0;
    const int64_t end = task.collective ? first + 1 : positional + std::ssize(task.keywords);
    for (int i = first; i < end; ++i) {
      const std::string* keyword = i < positional ? nullptr : &task.keywords[i - positional];
      const absl::StatusOr<int> value = Find(keyword ? def.kwargs().at(*keyword) : def.args(i));
      if (!value.ok()) {
        return Within(absl::StrCat(ItemPath("tasks", task.source), ".",
                                   keyword ? "kwargs." + *keyword : ItemPath("args", i)),
                      value.status());
      }
      task.args.push_back(*value);
    }
    if (def.when().empty()) return absl::OkStatus();
    const absl::StatusOr<int> condition = Find(def.when());
    if (!condition.ok())
      return Within(ItemPath("tasks", task.source) + ".when", condition.status());
    task.args.push_back(*condition);
    task.control = v1::PlannedTask::CONTROL_CONDITION;
    return absl::OkStatus();
  }

  absl::Status ResolveOutputs() {
    if (def_.outputs().empty()) {
      return BadGraph("outputs",
                      "the graph has no outputs. List the results that it should return.");
    }
    absl::flat_hash_set<int> seen;
    for (int i = 0; i < def_.outputs_size(); ++i) {
      const std::string& name = def_.outputs(i);
      const absl::StatusOr<int> value = Find(name);
      if (!value.ok()) return Within(ItemPath("outputs", i), value.status());
      if (!graph_.values[*value].is_result()) {
        return BadGraph(
            ItemPath("outputs", i), Quote(name),
            " is not the result of a task. Pass it through 'op: identity' to return it.");
      }
      if (!seen.insert(*value).second) {
        return BadGraph(ItemPath("outputs", i), Quote(name), " is already an output.");
      }
      graph_.outputs.push_back(*value);
    }
    return absl::OkStatus();
  }

  void AddCopiesOfOutputs() {
    for (int output = 0, count = static_cast<int>(graph_.outputs.size()); output < count;
         ++output) {
      const GraphValue& value = graph_.values[graph_.outputs[output]];
      const v1::TaskDef& maker = def_.tasks(value.source);
      for (const std::string& copy : maker.copies()) {
        graph_.outputs.push_back(Find(copy + value.name.substr(maker.name().size())).value());
        graph_.copied_outputs.push_back(output);
      }
    }
  }

  absl::Status ResolveRepeat(const v1::RepeatDef& repeat) {
    if (repeat.until().empty() && !repeat.has_max_steps())
      return BadGraph("repeat", "it needs 'until', 'max_steps' or both, or it would never end.");
    if (repeat.has_max_steps() && repeat.max_steps() < 1)
      return BadGraph("repeat.max_steps", "max_steps must be at least 1.");
    v1::Steps& steps = graph_.steps.emplace();
    steps.set_num_outputs(def_.outputs_size());
    if (repeat.has_max_steps()) steps.set_max_steps(repeat.max_steps());
    const std::map<std::string, std::string> feeds(repeat.feed().begin(), repeat.feed().end());
    for (const auto& [input, result] : feeds) {
      const std::string path = "repeat.feed." + input;
      const auto found = std::ranges::find(def_.inputs(), input, &v1::InputDef::name);
      if (found == def_.inputs().end()) {
        return BadGraph(path, "there is no input called ", Quote(input), ".",
                        Suggest(input, def_.inputs(), std::mem_fn(&v1::InputDef::name)));
      }
      ASSIGN_OR_RETURN(const int output, OutputForFeeder(result, path));
      v1::Steps::Feed& feed = *steps.add_feeds();
      feed.set_input(static_cast<int>(found - def_.inputs().begin()));
      feed.set_output(output);
    }
    if (repeat.until().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const int until, OutputForFeeder(repeat.until(), "repeat.until"));
    steps.set_until(until);
    return absl::OkStatus();
  }

  // The position of a result among the outputs, to which it is added if need be.
  absl::StatusOr<int> OutputForFeeder(const std::string& name, const std::string& path) {
    const absl::StatusOr<int> value = Find(name);
    if (!value.ok()) return Within(path, value.status());
    if (!graph_.values[*value].is_result())
      return BadGraph(path, Quote(name), " is not the result of a task.");
    const auto position = std::ranges::find(graph_.outputs, *value) - graph_.outputs.begin();
    if (position == std::ssize(graph_.outputs)) graph_.outputs.push_back(*value);
    return static_cast<int>(position);
  }

  absl::Status ResolveCommunicators() {
    absl::flat_hash_map<std::string_view, int> positions;
    for (const v1::CommunicatorDef& communicator : def_.communicators()) {
      const std::string path = ItemPath("communicators", positions.size());
      RETURN_IF_ERROR(CheckName(communicator.name(), path));
      if (!positions.emplace(communicator.name(), positions.size()).second) {
        return BadGraph(path + ".name", "there is already a communicator called ",
                        Quote(communicator.name()), ".");
      }
      ASSIGN_OR_RETURN(graph_.communicators.emplace_back(), ResolveRanks(communicator, path));
    }
    for (GraphValue& value : graph_.values) {
      if (value.hint == nullptr || value.hint->communicator().empty()) continue;
      const auto found = positions.find(value.hint->communicator());
      if (found == positions.end()) {
        return BadGraph(value.Path() + ".with_tensor_transport.communicator",
                        "there is no communicator called ", Quote(value.hint->communicator()), ".");
      }
      value.communicator = found->second;
    }
    return absl::OkStatus();
  }

  absl::Status ResolveGroups() {
    absl::flat_hash_set<std::string_view> names;
    for (const v1::GroupDef& group : def_.groups()) {
      const std::string path = ItemPath("groups", names.size());
      RETURN_IF_ERROR(CheckName(group.name(), path));
      if (!names.insert(group.name()).second)
        return BadGraph(path + ".name", "there is already a group called ", Quote(group.name()),
                        ".");
      ASSIGN_OR_RETURN(graph_.groups.emplace_back(), ResolveRanks(group, path));
    }
    return absl::OkStatus();
  }

  template <class Def>
  absl::StatusOr<std::vector<int>> ResolveRanks(const Def& def, const std::string& path) const {
    std::vector<int> ranks;
    for (const std::string& name : def.actors()) {
      const std::string here = ItemPath(path + ".actors", ranks.size());
      const auto found = actors_.find(name);
      if (found == actors_.end()) return NoSuchActor(here, name);
      if (std::ranges::count(ranks, found->second) != 0)
        return BadGraph(here, Quote(name), " already has a rank.");
      ranks.push_back(found->second);
    }
    return ranks;
  }

  absl::Status NoSuchActor(std::string_view path, std::string_view name) const {
    return BadGraph(path, "there is no actor called ", Quote(name), ".",
                    Suggest(name, def_.actors(), std::mem_fn(&v1::ActorDef::name)));
  }

  const v1::GraphDef& def_;
  ValidatedGraph graph_;
  absl::flat_hash_map<std::string_view, int> actors_;
  absl::flat_hash_map<std::string_view, int> meshes_;
  // A value's position, or for the name of a task with several results, the complement of its.
  absl::flat_hash_map<std::string_view, int> values_;
};

}  // namespace

absl::StatusOr<ValidatedGraph> ResolveNames(const v1::GraphDef& def) {
  return Resolver(def).Resolve();
}

}  // namespace daglane::scheduler
