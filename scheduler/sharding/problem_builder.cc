#include "scheduler/sharding/problem_builder.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::scheduler::sharding {
namespace {

class Reader {
 public:
  Reader(const ValidatedGraph& graph, int mesh, const Costs& costs)
      : graph_(graph),
        mesh_problem_{.mesh = mesh, .problem = {Mesh::Of(graph.def->meshes(mesh)), costs}},
        num_axes_(std::max(graph.def->meshes(mesh).shape_size(), 1)) {}

  absl::StatusOr<MeshProblem> Read() && {
    for (int index = 0; index < std::ssize(graph_.tasks); ++index) {
      const GraphTask& task = graph_.tasks[index];
      if (task.mesh == mesh_problem_.mesh) {
        mesh_problem_.tasks.push_back(index);
        RETURN_IF_ERROR(AddOperation(task));
      } else {
        for (const int arg : task.args) Escape(arg);
      }
    }
    for (const int output : graph_.outputs) Escape(output);
    return std::move(mesh_problem_);
  }

 private:
  std::vector<Variable>& variables() { return mesh_problem_.problem.variables; }

  void Escape(int value) {
    const auto found = positions_.find(value);
    if (found != positions_.end()) variables()[found->second].escapes = true;
  }

  absl::Status AddOperation(const GraphTask& task) {
    Operation operation;
    std::vector<Operand> args;
    for (const int arg : task.args) {
      const auto source =
          graph_.values[arg].is_constant() ? Variable::Source::kWeight : Variable::Source::kOutside;
      ASSIGN_OR_RETURN(operation.args.emplace_back(), VariableOf(arg, source, task));
      args.push_back(variables()[operation.args.back()].type);
    }
    ASSIGN_OR_RETURN(operation.result,
                     VariableOf(task.first_result, Variable::Source::kMade, task));
    const Variable& result = variables()[operation.result];
    if (task.op != nullptr) {
      operation.strategies =
          GenerateStrategies(task.op->op, args, result.type, task.dim, mesh_problem_.problem.mesh);
    } else {
      Strategy call{"as pinned", std::vector<ShardingSpec>(args.size()),
                    result.pin.value_or(ShardingSpec())};
      for (int i = 0; i < task.def->arg_layouts_size(); ++i) {
        const std::string path = ItemPath(ItemPath("tasks", task.source) + ".arg_layouts", i);
        ASSIGN_OR_RETURN(call.args[i], ReadLayout(task.def->arg_layouts(i), task.args[i], path));
      }
      RETURN_IF_ERROR(RequireEveryResult(task, call.result));
      operation.strategies.usable.push_back(std::move(call));
    }
    mesh_problem_.problem.operations.push_back(std::move(operation));
    return absl::OkStatus();
  }

  // Of results that are copies, only one would be read.
  absl::Status RequireEveryResult(const GraphTask& call, const ShardingSpec& layout) const {
    for (int axis = 0; axis < kMeshAxes; ++axis) {
      if (layout.axes[axis] != ShardingSpec::kWhole || mesh_problem_.problem.mesh.sizes[axis] == 1)
        continue;
      return BadGraph(
          ItemPath("tasks", call.source), Quote(call.name()), " needs a 'layout' with S", axis,
          " or P", axis,
          ", or the errors of all but one of its actors would be lost. Or give it an 'actor'.");
    }
    return absl::OkStatus();
  }

  // A method can take a value of any kind, as long as that is whole.
  absl::StatusOr<int> VariableOf(int index, Variable::Source source, const GraphTask& user) {
    const GraphValue& value = graph_.values[index];
    if (user.op != nullptr) RETURN_IF_ERROR(RequireType(value, ItemPath("tasks", user.source)));
    const auto [found, is_new] = positions_.emplace(index, variables().size());
    if (!is_new) return found->second;
    Variable variable{.source = source};
    if (value.type.dtype && value.type.shape)
      variable.type = {*value.type.dtype, *value.type.shape, value.type.plain};
    const bool of_another_mesh =
        source == Variable::Source::kOutside && value.is_result() && graph_.tasks[value.task].mesh;
    if (value.layout != nullptr && !of_another_mesh) {
      const std::string path = value.Path() + ".layout";
      ASSIGN_OR_RETURN(variable.pin, ReadLayout(*value.layout, index, path));
      if (source != Variable::Source::kMade && variable.pin && variable.pin->is_partial())
        return BadGraph(path, Quote(value.name),
                        " is not made on the mesh, so it is no partial sum.");
    }
    variables().push_back(std::move(variable));
    mesh_problem_.values.push_back(index);
    return found->second;
  }

  static absl::Status RequireType(const GraphValue& value, const std::string& path) {
    if (value.type.dtype && value.type.shape) return absl::OkStatus();
    return BadGraph(path, "a mesh needs the dtype and shape of ", Quote(value.name), ". ",
                    value.is_result() ? "Declare the type of each input that it comes from, and "
                                        "'returns' on each method or fold."
                    : value.is_constant() ? "Make it a tensor, with 'dtype' or a file that is here."
                                          : "Give the input both.");
  }

  absl::StatusOr<ShardingSpec> ReadLayout(const v1::Layout& pin, int index,
                                          const std::string& path) const {
    const GraphValue& value = graph_.values[index];
    if (pin.dims().empty()) return ShardingSpec();
    RETURN_IF_ERROR(RequireType(value, path));
    auto refuse = [&](const auto&... why) {
      return BadGraph(path, Quote(value.name), " cannot have this layout: ", why..., ".");
    };
    const Shape shape = value.type.shape.value_or(Shape());
    const std::vector<std::string_view> words(pin.dims().begin(), pin.dims().end());
    absl::StatusOr<ShardingSpec> layout = ShardingSpec::Parse(words, shape.size());
    if (!layout.ok()) return refuse(layout.status().message());
    if (num_axes_ == 1 && layout->axes[1] != ShardingSpec::kWhole)
      return refuse("the mesh is a line, so it has no axis 1");
    if (!layout->LocalShape(shape, mesh_problem_.problem.mesh))
      return refuse(FormatShape(shape), " does not divide as ", layout->ToString(shape.size()));
    return layout;
  }

  const ValidatedGraph& graph_;
  MeshProblem mesh_problem_;
  int num_axes_;
  // The variable of each value.
  absl::flat_hash_map<int, int> positions_;
};

}  // namespace

absl::StatusOr<MeshProblem> BuildProblem(const ValidatedGraph& graph, int mesh,
                                         const Costs& costs) {
  return Reader(graph, mesh, costs).Read();
}

}  // namespace daglane::scheduler::sharding
