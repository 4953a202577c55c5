#include "scheduler/validate/check_fields.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "core/base/code_reference.h"
#include "core/base/label_selector.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/collective_spec.h"
#include "core/ops/shape_inference.h"
#include "core/value/proto_codec.h"

namespace daglane::scheduler {
namespace {

template <class... Parts>
absl::Status BadField(std::string_view path, std::string_view field, const Parts&... parts) {
  return BadGraph(FieldPath(path, field), parts...);
}

bool IsPair(std::string_view code) {
  const CodeReference parts = SplitCodeReference(code);
  return !parts.file.empty() && !parts.name.empty();
}

absl::Status CheckIds(const google::protobuf::RepeatedField<int>& ids, std::string_view path,
                      std::string_view field) {
  absl::flat_hash_set<int> seen;
  for (int i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0) return BadField(path, ItemPath(field, i), field, " cannot be negative.");
    if (!seen.insert(ids[i]).second) {
      return BadField(path, ItemPath(field, i), field, " lists ", ids[i], " twice.");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckGpus(const v1::ActorDef& actor, std::string_view path) {
  RETURN_IF_ERROR(CheckIds(actor.gpu_ids(), path, "gpu_ids"));
  if (!actor.has_num_gpus()) return absl::OkStatus();
  const double count = actor.num_gpus();
  const bool whole = count >= 0 && count <= 1024 && count == std::floor(count);
  if (!whole && !(count >= 0.0001 && count < 1)) {
    return BadField(path, "num_gpus", Quote(actor.name()), " asks for ", count,
                    " GPUs. Ask for a whole number up to 1024, or a fraction from 0.0001 to 1.");
  }
  const int listed = actor.gpu_ids_size();
  if (listed != 0 && (count > listed || count < 0.0001 * listed)) {
    return BadField(path, "num_gpus", Quote(actor.name()), " cannot share ", count,
                    " GPUs among the ", listed,
                    " in its gpu_ids. Leave num_gpus out to take them whole.");
  }
  return absl::OkStatus();
}

absl::Status CheckLabelSelector(const v1::ActorDef& actor, std::string_view path) {
  for (const auto& [key, condition] : actor.label_selector()) {
    absl::Status status = CheckLabelText(key);
    status.Update(LabelCondition::Parse(condition).status());
    if (!status.ok())
      return BadField(path, "label_selector", status.message(),
                      " A condition is VALUE or in(A,B), or either after '!'.");
  }
  return absl::OkStatus();
}

absl::Status CheckCode(const v1::ActorDef& actor, std::string_view path) {
  if (actor.has_cpp() && !IsPair(actor.cpp())) {
    return BadField(path, "cpp", "expected LIBRARY:CLASS, such as libmodel.so:Net.");
  }
  if (actor.has_python() && !IsPair(actor.python())) {
    return BadField(path, "python", "expected FILE:CLASS or MODULE:CLASS, such as model.py:Net.");
  }
  if (actor.has_existing()) {
    v1::ActorDef rest = actor;
    rest.clear_name();
    rest.clear_existing();
    rest.clear_replicas();
    rest.clear_replica();
    if (rest.ByteSizeLong() != 0) {
      return BadGraph(path, Quote(actor.name()), " is an existing actor, so it takes no settings.");
    }
  }
  if (actor.has_init() && actor.code_case() == v1::ActorDef::CODE_NOT_SET) {
    return BadField(path, "init", Quote(actor.name()), " has no class to take it. Add 'cpp'.");
  }
  // An actor with a GPU uses the NCCL and cuBLAS that came with its interpreter's packages.
  const bool wants_gpu = actor.num_gpus() > 0 || !actor.gpu_ids().empty();
  if (!actor.runtime_env().py_executable().empty() && !actor.has_python() && !wants_gpu) {
    return BadField(path, "runtime_env.py_executable", Quote(actor.name()),
                    " is not a Python actor, and has no GPU.");
  }
  if ((!actor.init_args().empty() || actor.has_pickled_class()) && !actor.has_python()) {
    return BadField(path, "init_args", Quote(actor.name()), " is not a Python actor. Use 'init'.");
  }
  absl::Status init = FromProto(actor.init()).status();
  for (const v1::Value& arg : actor.init_args()) init.Update(FromProto(arg).status());
  return init.ok() ? init : BadField(path, "init", init.message());
}

absl::Status CheckHint(const v1::TransportHint& hint, std::string_view path) {
  using Hint = v1::TransportHint;
  if (!Hint::Transport_IsValid(hint.transport()) || !Hint::Device_IsValid(hint.device()))
    return BadField(path, "with_tensor_transport", "its transport or device is unknown.");
  if (!hint.communicator().empty() && hint.transport() != Hint::TRANSPORT_AUTO &&
      hint.transport() != Hint::TRANSPORT_NCCL) {
    return BadField(path, "with_tensor_transport.communicator",
                    "a communicator takes NCCL's place, so it needs the transport auto or nccl.");
  }
  return absl::OkStatus();
}

absl::Status CheckOp(const v1::TaskDef& task, std::string_view path) {
  const OpSignature* op = FindOp(task.op());
  if (op == nullptr) {
    std::vector<std::string_view> known = {"reduce", "accumulate", "coalesce"};
    std::ranges::copy(kCollectiveNames, std::back_inserter(known));
    std::ranges::transform(AllOps(), std::back_inserter(known), &OpSignature::name);
    return BadField(path, "op", "there is no built-in op ", Quote(task.op()), ".",
                    Suggest(task.op(), known));
  }
  if (const size_t given = task.args_size(); given < op->min_args || given > op->max_args) {
    return BadField(path, "args", op->name, " takes ",
                    op->min_args == op->max_args ? "" : absl::StrCat(op->min_args, " or "),
                    Count(op->max_args, "argument"), ", but ", Quote(task.name()), " gives ", given,
                    ".");
  }
  if (!task.kwargs().empty()) {
    return BadField(path, "kwargs", op->name, " takes no keywords. Its settings go in 'attrs'.");
  }
  if (task.has_num_returns() && task.num_returns() != 1) {
    return BadField(path, "num_returns", op->name, " has one result.");
  }
  const auto dim = op->takes_dim ? task.attrs().find("dim") : task.attrs().end();
  if (task.attrs().size() > (dim == task.attrs().end() ? 0U : 1U)) {
    return BadField(path, "attrs", op->name,
                    op->takes_dim ? " takes only 'dim'." : " takes no attrs.");
  }
  if (dim != task.attrs().end() && !dim->second.has_int_value()) {
    return BadField(path, "attrs.dim", "dim must be an integer.");
  }
  return absl::OkStatus();
}

// A collective's attrs are checked once its groups are known.
absl::Status CheckCollectiveOrFold(const v1::TaskDef& task, std::string_view path) {
  if (task.args().empty())
    return BadField(path, "args", task.op(), " takes at least one argument.");
  if (!task.kwargs().empty()) return BadField(path, "kwargs", task.op(), " takes no keywords.");
  if (task.has_num_returns())
    return BadField(path, "num_returns", task.op(), " has a set number of results.");
  if (IsFold(task)) {
    if (!task.attrs().empty())
      return BadField(path, "attrs", task.op(), " takes no attrs. Give its reducer 'params'.");
    if (task.reducer().name().empty())
      return BadGraph(path, Quote(task.name()), " needs a reducer, such as {name: sum}.");
  } else if (!task.actor().empty()) {
    return BadField(path, "actor", task.op(),
                    " runs on the actors of its arguments, so it takes none.");
  }
  return absl::OkStatus();
}

template <class Typed>
absl::Status CheckType(const Typed& typed, std::string_view path) {
  if (!v1::Dtype_IsValid(typed.dtype())) return BadField(path, "dtype", "the dtype is unknown.");
  Shape smallest(typed.shape().dims().begin(), typed.shape().dims().end());
  std::ranges::replace(smallest, kAnySize, 0);
  if (TensorBytes(DType::kComplex128, smallest)) return absl::OkStatus();
  return BadField(path, "shape", "no tensor has this shape. It may have up to 64 sizes, each 0 or ",
                  "more, or -1 for one that varies.");
}

absl::Status CheckReturns(const v1::TaskDef& task, std::string_view path) {
  if (task.returns().empty()) return absl::OkStatus();
  if (task.has_op() && !IsFold(task))
    return BadField(path, "returns", "the type of an op's result is worked out.");
  if (const int results = std::max(task.num_returns(), 1); task.returns_size() != results) {
    return BadField(path, "returns", Quote(task.name()), " has ", Count(results, "result"),
                    ", but lists ", Count(task.returns_size(), "type"), ".");
  }
  for (int i = 0; i < task.returns_size(); ++i)
    RETURN_IF_ERROR(CheckType(task.returns(i), absl::StrCat(path, ".", ItemPath("returns", i))));
  return absl::OkStatus();
}

absl::Status CheckCoalesce(const v1::TaskDef& task, std::string_view path) {
  if (task.args().empty()) return BadField(path, "args", "coalesce takes at least one argument.");
  if (!task.kwargs().empty() || !task.attrs().empty() || task.has_num_returns() ||
      !task.mesh().empty())
    return BadGraph(path, "coalesce takes no kwargs, attrs, num_returns or mesh.");
  return absl::OkStatus();
}

absl::Status CheckServing(const v1::TaskDef& task, std::string_view path) {
  if (!task.when().empty() && (IsFold(task) || FindCollective(task.op()) || !task.mesh().empty())) {
    return BadField(path, "when", Quote(task.name()),
                    " runs on several actors, so it takes no condition. Put that on the task that "
                    "makes one of its arguments, since a skip is passed on.");
  }
  const char* setting = task.has_batch()              ? "batch"
                        : task.has_max_wait_seconds() ? "max_wait_seconds"
                        : task.has_latest()           ? "latest"
                        : task.generator()            ? "generator"
                                                      : nullptr;
  if (setting != nullptr && (task.has_op() || !task.mesh().empty()))
    return BadField(path, setting, "only a method on one actor takes ", setting, ".");
  if (task.has_batch() && (task.batch() < 1 || task.batch() > kMaxInflight))
    return BadField(path, "batch", "batch must be from 1 to ", kMaxInflight, ".");
  if (!(task.max_wait_seconds() >= 0 && task.max_wait_seconds() <= 3600))
    return BadField(path, "max_wait_seconds", "the wait for a batch must be from 0 to 3600 s.");
  return absl::OkStatus();
}

absl::Status CheckSharding(const v1::TaskDef& task, std::string_view path) {
  const bool on_mesh = !task.mesh().empty();
  if (on_mesh && !task.actor().empty())
    return BadField(path, "mesh", Quote(task.name()), " takes an 'actor' or a 'mesh', not both.");
  if (on_mesh && (IsFold(task) || FindCollective(task.op())))
    return BadField(path, "mesh", task.op(), " cannot be sharded, so it takes no mesh.");
  if (on_mesh && (task.num_returns() > 1 || !task.group().empty()))
    return BadField(path, "mesh", "a method on a mesh has one result, and no group.");
  if (task.has_layout() && FindCollective(task.op()))
    return BadField(path, "layout", "the results of ", task.op(), " take no layout.");
  if (!task.arg_layouts().empty() && !(on_mesh && task.has_method()))
    return BadField(path, "arg_layouts", "only a method on a mesh takes arg_layouts.");
  if (task.arg_layouts_size() > task.args_size()) {
    return BadField(path, "arg_layouts", Quote(task.name()), " has ",
                    Count(task.args_size(), "argument"), ", but lists ",
                    Count(task.arg_layouts_size(), "layout"), ".");
  }
  return absl::OkStatus();
}

}  // namespace

bool IsFold(const v1::TaskDef& task) {
  return absl::EqualsIgnoreCase(task.op(), "reduce") ||
         absl::EqualsIgnoreCase(task.op(), "accumulate");
}

bool IsCoalesce(const v1::TaskDef& task) { return absl::EqualsIgnoreCase(task.op(), "coalesce"); }

absl::Status CheckName(std::string_view name, std::string_view path) {
  if (name.empty()) return BadGraph(path, "it needs a name.");
  if (name.size() > kMaxNameBytes) {
    return BadField(path, "name", "a name may have at most ", kMaxNameBytes, " bytes.");
  }
  return absl::OkStatus();
}

absl::Status CheckActor(const v1::ActorDef& actor, std::string_view path) {
  RETURN_IF_ERROR(CheckName(actor.name(), path));
  if (actor.name() == kClientName) {
    return BadField(path, "name", "'client' is what plans call the caller. Choose another name.");
  }
  RETURN_IF_ERROR(CheckCode(actor, path));
  RETURN_IF_ERROR(CheckGpus(actor, path));
  RETURN_IF_ERROR(CheckLabelSelector(actor, path));
  if (!(actor.spin_seconds() >= 0 && actor.spin_seconds() <= 3600))
    return BadField(path, "spin_seconds", "spin_seconds must be from 0 to 3600.");
  if (actor.max_restarts() < -1)
    return BadField(path, "max_restarts", "max_restarts must be 0 or more, or -1 for no limit.");
  if (actor.has_replicas() && (actor.replicas() < 1 || actor.replicas() > kMaxReplicas))
    return BadField(path, "replicas", "replicas must be from 1 to ", kMaxReplicas, ".");
  if (actor.has_max_concurrency() &&
      (actor.max_concurrency() < 1 || actor.max_concurrency() > kMaxInflight))
    return BadField(path, "max_concurrency", "max_concurrency must be from 1 to ", kMaxInflight,
                    ".");
  for (const auto& [name, value] : actor.runtime_env().env_vars()) {
    if (name.empty() || name.find('=') != std::string::npos ||
        (name + value).find('\0') != std::string::npos) {
      return BadField(path, "runtime_env.env_vars",
                      "a variable needs a name without '=', and may hold no NUL.");
    }
  }
  return CheckIds(actor.cpu_ids(), path, "cpu_ids");
}

absl::Status CheckInput(const v1::InputDef& input, std::string_view path) {
  RETURN_IF_ERROR(CheckName(input.name(), path));
  RETURN_IF_ERROR(CheckType(input, path));
  return CheckHint(input.with_tensor_transport(), path);
}

absl::Status CheckConstant(const v1::ConstantDef& constant, std::string_view path) {
  RETURN_IF_ERROR(CheckName(constant.name(), path));
  if (constant.source_case() == v1::ConstantDef::SOURCE_NOT_SET) {
    return BadGraph(path, Quote(constant.name()), " needs a 'value' or a 'file'.");
  }
  if (constant.has_value() && !constant.key().empty()) {
    return BadField(path, "key", "a key goes with 'file', not with 'value'.");
  }
  if (constant.has_file() && constant.dtype() != v1::DTYPE_UNSPECIFIED) {
    return BadField(path, "dtype", "a dtype goes with 'value'; a file gives its own.");
  }
  return absl::OkStatus();
}

absl::Status CheckTask(const v1::TaskDef& task, std::string_view path) {
  RETURN_IF_ERROR(CheckName(task.name(), path));
  RETURN_IF_ERROR(CheckHint(task.with_tensor_transport(), path));
  RETURN_IF_ERROR(CheckReturns(task, path));
  RETURN_IF_ERROR(CheckSharding(task, path));
  RETURN_IF_ERROR(CheckServing(task, path));
  if (task.has_reducer() && !IsFold(task))
    return BadField(path, "reducer", "only reduce and accumulate take a reducer.");
  if (task.has_op() && !task.group().empty())
    return BadField(path, "group",
                    "a group is for method calls. A collective's ranks are its arguments' actors.");
  if (task.has_op() && (IsFold(task) || FindCollective(task.op())))
    return CheckCollectiveOrFold(task, path);
  if (IsCoalesce(task)) return CheckCoalesce(task, path);
  if (task.has_op()) return CheckOp(task, path);
  if (task.method().empty())
    return BadGraph(path, Quote(task.name()), " needs a 'method' or an 'op'.");
  if (!task.attrs().empty()) {
    return BadField(path, "attrs", "attrs are for built-in ops. Pass a method constants instead.");
  }
  if (task.has_num_returns() && task.num_returns() < 1) {
    return BadField(path, "num_returns", "num_returns must be at least 1.");
  }
  return absl::OkStatus();
}

absl::Status CheckMesh(const v1::MeshDef& mesh, std::string_view path) {
  RETURN_IF_ERROR(CheckName(mesh.name(), path));
  if (mesh.actors().empty() || mesh.actors_size() > kMaxGroupSize)
    return BadField(path, "actors", "a mesh needs from 1 to ", kMaxGroupSize, " actors.");
  if (mesh.shape_size() > 2 || std::ranges::any_of(mesh.shape(), [](int size) { return size < 1; }))
    return BadField(path, "shape", "a mesh's shape is one or two sizes, each 1 or more.");
  int64_t places = 1;
  for (const int size : mesh.shape()) places *= size;
  if (!mesh.shape().empty() && places != mesh.actors_size()) {
    return BadField(path, "shape", "the shape has room for ", Count(places, "actor"), ", but ",
                    Quote(mesh.name()), " lists ", mesh.actors_size(), ".");
  }
  if (mesh.memory_budget() < 0)
    return BadField(path, "memory_budget", "memory_budget cannot be negative.");
  for (const double seconds :
       {mesh.costs().multiply_add(), mesh.costs().collective(), mesh.costs().byte()}) {
    if (!(seconds >= 0 && seconds <= 1e6))
      return BadField(path, "costs", "a cost is in seconds, from 0 to 1000000.");
  }
  return absl::OkStatus();
}

absl::Status CheckCluster(const v1::Cluster& cluster) {
  if (cluster.nodes().empty()) return BadGraph("nodes", "the cluster has no nodes.");
  absl::flat_hash_set<std::string_view> names;
  for (int i = 0; i < cluster.nodes_size(); ++i) {
    const v1::Node& node = cluster.nodes(i);
    const std::string path = ItemPath("nodes", i);
    RETURN_IF_ERROR(CheckName(node.name(), path));
    if (!names.insert(node.name()).second) {
      return BadField(path, "name", "there is already a node called ", Quote(node.name()), ".");
    }
    for (const auto& [key, value] : node.labels()) {
      if (const absl::Status status = CheckLabel(key, value); !status.ok())
        return BadField(path, "labels", status.message());
    }
    absl::flat_hash_set<std::string_view> gpus;
    for (int j = 0; j < node.gpus_size(); ++j) {
      if (node.gpus(j).empty() || !gpus.insert(node.gpus(j)).second) {
        return BadField(path, ItemPath("gpus", j), "each GPU of a node needs a UUID of its own.");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::GraphOptions> CompleteOptions(v1::GraphOptions options) {
  if (!options.has_max_inflight()) options.set_max_inflight(8);
  if (!options.has_max_unfetched_bytes()) options.set_max_unfetched_bytes(1 << 30);
  if (!options.has_slot_bytes()) options.set_slot_bytes(16 << 10);
  if (!options.has_counters()) options.set_counters(true);
  if (!options.has_long_wait_seconds()) options.set_long_wait_seconds(kDefaultLongWait.count());

  if (options.max_inflight() < 1 || options.max_inflight() > kMaxInflight) {
    return BadGraph("options.max_inflight", "max_inflight must be from 1 to ", kMaxInflight, ".");
  }
  if (!v1::GraphOptions::Fusion_IsValid(options.fusion()))
    return BadGraph("options.fusion", "fusion must be aggressive, vertical or off.");
  if (!v1::GraphOptions::Order_IsValid(options.order()))
    return BadGraph("options.order", "order must be graph, client or none.");
  if (options.has_max_requests() &&
      (options.max_requests() < 1 || options.max_requests() > kMaxInflight))
    return BadGraph("options.max_requests", "max_requests must be from 1 to ", kMaxInflight, ".");
  if (options.max_unfetched_bytes() < 1) {
    return BadGraph("options.max_unfetched_bytes", "max_unfetched_bytes must be at least 1.");
  }
  if (options.slot_bytes() < 0 || options.slot_bytes() > int64_t{1} << 36) {
    return BadGraph("options.slot_bytes", "slot_bytes must be from 0 to 64 GiB.");
  }
  if (const double seconds = options.long_wait_seconds(); !(seconds >= 0.001 && seconds <= 1e6)) {
    return BadGraph("options.long_wait_seconds",
                    "long_wait_seconds must be from 0.001 to 1000000.");
  }
  return options;
}

}  // namespace daglane::scheduler
