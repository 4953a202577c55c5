#include "scheduler/validate/expand_replicas.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/base/limits.h"
#include "core/base/replica_name.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/collective_spec.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::scheduler {
namespace {

// The numbers of the replicas that the graph uses. Those of a running actor that have ended are
// left out.
std::vector<int> ReplicasOf(const v1::ActorDef& actor, const Environment& environment) {
  const auto& residents = environment.residents;
  auto find = [&](int replica) {
    return std::ranges::find(residents, ReplicaName(actor.existing(), replica),
                             &v1::Placement::name);
  };
  const auto first = actor.has_existing() ? find(0) : residents.end();
  const int count = actor.has_replicas()       ? actor.replicas()
                    : first != residents.end() ? first->replicas()
                                               : 1;
  std::vector<int> numbers;
  for (int replica = 0; count > 1 && replica < std::min(count, kMaxReplicas); ++replica) {
    const auto found = actor.has_existing() ? find(replica) : residents.end();
    if (!actor.has_existing() || (found != residents.end() && !found->has_ended()))
      numbers.push_back(replica);
  }
  return numbers;
}

class Expander {
 public:
  explicit Expander(const v1::GraphDef& original) : original_(original), def_(original) {}

  void AddActors(int index, std::span<const int> numbers) {
    const v1::ActorDef& actor = original_.actors(index);
    for (int position = 0; position < std::ssize(numbers); ++position) {
      v1::ActorDef& copy = position == 0 ? *def_.mutable_actors(index) : *def_.add_actors() = actor;
      copy.set_name(ReplicaName(actor.name(), position));
      if (actor.has_existing()) copy.set_existing(ReplicaName(actor.existing(), numbers[position]));
      if (numbers.size() == 1) return;
      copy.mutable_replica()->set_set(static_cast<int>(sizes_.size()));
      copy.mutable_replica()->set_index(position);
    }
    sizes_[actor.name()] = static_cast<int>(numbers.size());
  }

  absl::StatusOr<v1::GraphDef> Finish() && {
    if (sizes_.empty()) return std::move(def_);
    if (sizes_.size() > kMaxReplicaSets)
      return BadGraph("actors", "at most ", kMaxReplicaSets,
                      " actors of a graph may have replicas.");
    if (def_.options().order() == v1::GraphOptions::ORDER_CLIENT) {
      return BadGraph("options.order",
                      "replicas run side by side, so they cannot keep the order "
                      "'client'. Choose another order, or one replica.");
    }
    RETURN_IF_ERROR(RefuseRanks("groups", def_.groups()));
    RETURN_IF_ERROR(RefuseRanks("meshes", def_.meshes()));
    RETURN_IF_ERROR(RefuseRanks("communicators", def_.communicators()));
    for (int task = 0; task < original_.tasks_size(); ++task)
      makers_.emplace(original_.tasks(task).name(), task);
    for (int task = 0; task < original_.tasks_size(); ++task) RETURN_IF_ERROR(Place(task));
    for (int task = 0; task < original_.tasks_size(); ++task) Replicate(task);
    return std::move(def_);
  }

 private:
  int SizeOf(std::string_view actor) const {
    const auto found = sizes_.find(actor);
    return found != sizes_.end() ? found->second : 1;
  }

  // The task that makes the value NAME or NAME.N, or null.
  const v1::TaskDef* MakerOf(std::string_view value) const {
    auto found = makers_.find(value);
    if (found == makers_.end()) found = makers_.find(value.substr(0, value.rfind('.')));
    return found != makers_.end() ? &def_.tasks(found->second) : nullptr;
  }

  // The actor that makes a value, or empty if that is not known. Result N of a collective is on the
  // actor of its argument N.
  std::string_view WriterOf(std::string_view value) const {
    const v1::TaskDef* maker = MakerOf(value);
    for (int depth = 0, rank = 0; maker != nullptr && FindCollective(maker->op()); ++depth) {
      if (depth == def_.tasks_size() ||
          !absl::SimpleAtoi(value.substr(value.rfind('.') + 1), &rank) || rank < 0 ||
          rank >= maker->args_size())
        return {};
      maker = MakerOf(value = maker->args(rank));
    }
    return maker != nullptr ? std::string_view(maker->actor()) : std::string_view();
  }

  template <class Defs>
  absl::Status RefuseRanks(std::string_view section, const Defs& defs) const {
    for (int i = 0; i < defs.size(); ++i) {
      for (const std::string& actor : defs[i].actors())
        RETURN_IF_ERROR(RefuseRank(ItemPath(section, i), actor));
    }
    return absl::OkStatus();
  }

  absl::Status RefuseRank(std::string_view path, std::string_view actor) const {
    if (SizeOf(actor) == 1) return absl::OkStatus();
    return BadGraph(
        path, Quote(actor),
        " has replicas, and an execution visits only one of them, so it cannot be a rank.");
  }

  // An op without an actor goes with its first argument that has one, since the compiler's own
  // choice could be a single replica.
  absl::Status Place(int index) {
    v1::TaskDef& task = *def_.mutable_tasks(index);
    const std::string path = ItemPath("tasks", index);
    const bool is_collective = FindCollective(task.op()).has_value();
    const bool accumulates = absl::EqualsIgnoreCase(task.op(), "accumulate");
    const bool is_unplaced =
        task.has_op() && task.actor().empty() && task.mesh().empty() && !is_collective;
    bool follows_mesh = false;
    for (const std::string& arg : task.args()) {
      const std::string_view writer = WriterOf(arg);
      follows_mesh |= MakerOf(arg) != nullptr && !MakerOf(arg)->mesh().empty();
      if (is_collective) RETURN_IF_ERROR(RefuseRank(path, writer));
      if (is_unplaced && task.actor().empty() && !(accumulates && SizeOf(writer) > 1))
        task.set_actor(writer);
    }
    // One that takes a mesh's value alone stays among the mesh's actors.
    if (is_unplaced && task.actor().empty() && !follows_mesh) {
      const auto single = std::ranges::find_if(
          original_.actors(),
          [this](const v1::ActorDef& actor) { return SizeOf(actor.name()) == 1; });
      task.set_actor((single != original_.actors().end() ? *single : original_.actors(0)).name());
    }
    if (!accumulates || SizeOf(task.actor()) == 1) return absl::OkStatus();
    return BadGraph(path, Quote(task.name()), " must see every execution, so it cannot be on ",
                    Quote(task.actor()), ", which has replicas. Name another actor.");
  }

  void Replicate(int index) {
    const v1::TaskDef task = def_.tasks(index);
    for (int replica = 0; replica < SizeOf(task.actor()); ++replica) {
      v1::TaskDef& copy = replica == 0 ? *def_.mutable_tasks(index) : *def_.add_tasks() = task;
      copy.set_name(ReplicaName(task.name(), replica));
      copy.set_actor(ReplicaName(task.actor(), replica));
      copy.set_is_copy(replica != 0);
      if (replica != 0) def_.mutable_tasks(index)->add_copies(copy.name());
      auto rename = [&](std::string& value) { value = AsReadBy(task, replica, value); };
      std::ranges::for_each(*copy.mutable_args(), rename);
      for (auto& [keyword, value] : *copy.mutable_kwargs()) rename(value);
      rename(*copy.mutable_when());
    }
  }

  // The name under which that replica of the task's actor reads a value.
  std::string AsReadBy(const v1::TaskDef& task, int replica, const std::string& value) {
    const v1::TaskDef* maker = MakerOf(value);
    if (maker == nullptr || SizeOf(maker->actor()) == 1) return value;
    auto copy_on = [&](int index) {
      return ReplicaName(maker->name(), index) + value.substr(maker->name().size());
    };
    if (maker->actor() == task.actor()) return copy_on(replica);
    const auto mesh = std::ranges::find(def_.meshes(), task.mesh(), &v1::MeshDef::name);
    const bool is_on_mesh = mesh != def_.meshes().end() && !mesh->actors().empty();
    const std::string reader = is_on_mesh ? mesh->actors(0) : ReplicaName(task.actor(), replica);
    std::string merged = absl::StrCat("(", value, " for ", reader, ")");
    if (!merged_.insert(merged).second) return merged;
    v1::TaskDef& merge = *def_.add_tasks();
    merge.set_name(merged);
    merge.set_actor(reader);
    merge.set_op("coalesce");
    for (int index = 0; index < SizeOf(maker->actor()); ++index) merge.add_args(copy_on(index));
    return merged;
  }

  const v1::GraphDef& original_;
  v1::GraphDef def_;
  // How many replicas each actor has, for those that have several.
  absl::flat_hash_map<std::string_view, int> sizes_;
  // The positions of the original tasks.
  absl::flat_hash_map<std::string_view, int> makers_;
  absl::flat_hash_set<std::string> merged_;
};

}  // namespace

absl::StatusOr<std::optional<v1::GraphDef>> ExpandReplicas(const v1::GraphDef& def,
                                                           const Environment& environment) {
  for (int i = 0; i < def.tasks_size(); ++i) {
    if (def.tasks(i).is_copy() || !def.tasks(i).copies().empty())
      return BadGraph(ItemPath("tasks", i), "only the compiler makes copies of a task.");
  }
  std::optional<Expander> expander;
  int64_t most = 1;
  for (int i = 0; i < def.actors_size(); ++i) {
    if (def.actors(i).has_replica())
      return BadGraph(ItemPath("actors", i) + ".replica",
                      "only the compiler sets this. Did you mean 'replicas'?");
    const std::vector<int> numbers = ReplicasOf(def.actors(i), environment);
    if (numbers.empty()) continue;
    most = std::max(most, std::ssize(numbers));
    if (most * def.tasks_size() > kMaxTasks)
      return BadGraph("tasks", "a graph may have at most ", kMaxTasks,
                      " tasks, counted once for each replica.");
    if (!expander) expander.emplace(def);
    expander->AddActors(i, numbers);
  }
  if (!expander) return std::nullopt;
  return std::move(*expander).Finish();
}

void AddReplicasOf(const v1::Plan& plan, v1::GraphDef& def) {
  // By set, the position of its replica 0.
  absl::flat_hash_map<int, int> firsts;
  for (int i = 0; i < plan.actors_size(); ++i) {
    const v1::Placement& placement = plan.actors(i);
    if (placement.has_replica()) firsts.emplace(placement.replica().set(), i);
    if (i == def.actors_size())
      *def.add_actors() = def.actors(firsts.at(placement.replica().set()));
    def.mutable_actors(i)->set_name(placement.name());
    if (!placement.existing().empty()) def.mutable_actors(i)->set_existing(placement.existing());
  }
}

}  // namespace daglane::scheduler
