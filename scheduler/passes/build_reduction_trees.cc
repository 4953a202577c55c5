// Each node other than the root's first folds its own actors' values, on the first of those actors.
// So H nodes send H-1 messages, and the order is the same in every execution.
#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/reducer_registry.h"
#include "core/value/proto_codec.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/ir/topological_order.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

class Grower {
 public:
  Grower(ValidatedGraph& graph, const v1::Plan& plan) : graph_(graph), plan_(plan) {}

  absl::Status Grow(GraphTask& root) {
    v1::Fold& fold = *root.fold;
    const v1::ReducerDef& reducer = root.def->reducer();
    fold.mutable_reducer()->set_type_hash(ReducerHash(reducer.name()));
    fold.mutable_reducer()->set_name(reducer.name());
    *fold.mutable_reducer()->mutable_params() = reducer.params();
    const std::vector<int> args = std::exchange(root.args, {});
    const GraphTask blank = root;
    RETURN_IF_ERROR(CheckReducer(root));
    for (const std::vector<int>& ranks : Branches(root, args)) {
      if (ranks.size() == 1) {
        AddLeaf(root, ranks[0], args[ranks[0]]);
        continue;
      }
      const GraphTask& branch = AddBranch(blank, ranks, args);
      RETURN_IF_ERROR(CheckReducer(branch));
      root.args.push_back(branch.first_result);
      fold.add_sources()->set_label(absl::StrCat("ranks ", absl::StrJoin(ranks, ", "), " (node ",
                                                 Printable(NodeOf(plan_, branch.actor)), ")"));
    }
    fold.set_is_root(true);
    return absl::OkStatus();
  }

  std::vector<GraphTask> branches;

 private:
  // The ranks that are folded together before the root, in the order of their first.
  std::vector<std::vector<int>> Branches(const GraphTask& root, std::span<const int> args) const {
    std::vector<std::vector<int>> found;
    std::map<std::string_view, size_t> by_node;
    for (int rank = 0; rank < std::ssize(args); ++rank) {
      const GraphValue& value = graph_.values[args[rank]];
      const std::string_view node = NodeOf(plan_, value.is_result() ? value.writer : root.actor);
      const size_t branch = node == NodeOf(plan_, root.actor)
                                ? found.size()
                                : by_node.emplace(node, found.size()).first->second;
      found.resize(std::max(found.size(), branch + 1));
      found[branch].push_back(rank);
    }
    return found;
  }

  void AddLeaf(GraphTask& task, int rank, int arg) const {
    const GraphValue& value = graph_.values[arg];
    task.args.push_back(arg);
    v1::Fold::Source& source = *task.fold->add_sources();
    source.set_rank(rank);
    source.set_label(absl::StrCat(
        "rank ", rank, " (", Quote(value.name),
        value.is_result() ? " from actor " + Quote(NameOf(plan_, value.writer)) : "", ")"));
  }

  const GraphTask& AddBranch(const GraphTask& root, std::span<const int> ranks,
                             std::span<const int> args) {
    GraphTask& branch = branches.emplace_back(root);
    branch.fold = std::make_shared<v1::Fold>();
    *branch.fold->mutable_reducer() = root.fold->reducer();
    branch.actor = graph_.values[args[ranks[0]]].writer;
    branch.own_name = absl::StrCat(root.name(), "@", NodeOf(plan_, branch.actor));
    branch.first_result = static_cast<int>(graph_.values.size());
    for (const int rank : ranks) AddLeaf(branch, rank, args[rank]);
    graph_.values.push_back({.name = branch.own_name,
                             .origin = v1::PlannedValue::ORIGIN_TASK,
                             .source = root.source,
                             .writer = branch.actor});
    return branch;
  }

  // An actor that has code may bring reducers of its own, which only its worker can tell.
  absl::Status CheckReducer(const GraphTask& task) const {
    const v1::ReducerSpec& spec = task.fold->reducer();
    const absl::StatusOr<Value> params = FromProto(spec.params());
    const absl::Status built =
        params.ok() ? registry_.Build(spec.type_hash(), spec.name(), *params).status()
                    : params.status();
    const bool has_code = graph_.def->actors(task.actor).code_case() != v1::ActorDef::CODE_NOT_SET;
    if (built.ok() || (absl::IsNotFound(built) && has_code)) return absl::OkStatus();
    return BadGraph(ItemPath("tasks", task.source) + ".reducer", Quote(task.def->name()),
                    " cannot fold on ", Quote(NameOf(plan_, task.actor)), ": ", built.message());
  }

  ValidatedGraph& graph_;
  const v1::Plan& plan_;
  const ReducerRegistry registry_;
};

}  // namespace

absl::Status BuildReductionTrees(ValidatedGraph& graph, const Environment& /*environment*/,
                                 v1::Plan& plan) {
  Grower grower(graph, plan);
  for (GraphTask& task : graph.tasks) {
    if (task.fold) RETURN_IF_ERROR(grower.Grow(task));
  }
  if (grower.branches.empty()) return absl::OkStatus();
  std::ranges::move(grower.branches, std::back_inserter(graph.tasks));
  RETURN_IF_ERROR(OrderTasks(graph));
  FindReaders(graph);
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
