// `daglane calibrate`. Each cost is the difference that more of one kind of work makes to the time
// of a small graph, which runs on actors that ask for the same nodes, GPUs and cores as the mesh's.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "client/graph_handle.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/json_writer.h"
#include "core/value/proto_codec.h"
#include "scheduler/validate/check_fields.h"
#include "tools/cli/commands.h"

namespace daglane::cli {
namespace {

// The side of the square weight, and the rows of the input.
constexpr int64_t kWidth = 1024;
constexpr int64_t kRows = 256;
constexpr std::chrono::milliseconds kTimeForEach(400);

// Layers of one op on every actor, between a start and an end that cost the same however many
// layers there are.
class Probe {
 public:
  Probe(v1::GraphDef stand_ins, Dims shape) : def_(std::move(stand_ins)) {
    def_.add_inputs()->set_name("go");
    AddZeros("x", shape);
    AddZeros("weight", {kWidth, kWidth});
    for (const v1::ActorDef& actor : def_.actors())
      values_.push_back(AddTask("add", actor.name(), {"x", "go"}));
  }

  void AddLayer(const std::string& op) {
    const std::string joint = op == "linear" ? "" : AddTask(op, "", values_);
    for (int rank = 0; std::string& value : values_) {
      value = joint.empty() ? AddTask(op, def_.actors(rank).name(), {value, "weight"})
                            : absl::StrCat(joint, ".", rank);
      ++rank;
    }
  }

  // The median, in seconds.
  absl::StatusOr<double> Time(const std::shared_ptr<client::Session>& session) && {
    // Fetching a number from each actor waits for its GPU too.
    for (int rank = 0; const std::string& value : values_)
      def_.add_outputs(AddTask("argmax", def_.actors(rank++).name(), {value}));
    ASSIGN_OR_RETURN(const auto graph, client::GraphHandle::Compile(session, {.def = def_},
                                                                    /*publish=*/std::nullopt));
    std::vector<double> samples;
    for (const auto end = Clock::now() + kTimeForEach; samples.size() < 9 || Clock::now() < end;) {
      const auto start = Clock::now();
      Value go = 0.0;
      client::ExecutionRef execution;
      RETURN_IF_ERROR(ToStatus(graph->feeder().Submit({&go, 1}, kNever, execution)));
      execution->Wait(client::kAllOutputs, kNever);
      samples.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      RETURN_IF_ERROR(ToStatus(execution->Get(0)));
    }
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }

 private:
  void AddZeros(const std::string& name, Dims shape) {
    v1::ConstantDef& constant = *def_.add_constants();
    constant.set_name(name);
    Tensor zeros = Tensor::Empty(DType::kFloat32, shape);
    std::ranges::fill(zeros.mutable_data<float>(), 0.0F);
    ToProto(zeros, constant.mutable_value()).IgnoreError();
  }

  std::string AddTask(const std::string& op, const std::string& actor,
                      const std::vector<std::string>& args) {
    v1::TaskDef& task = *def_.add_tasks();
    task.set_name(absl::StrCat("t", def_.tasks_size()));
    task.set_op(op);
    task.set_actor(actor);
    task.mutable_args()->Assign(args.begin(), args.end());
    return task.name();
  }

  v1::GraphDef def_;
  // Each rank's latest.
  std::vector<std::string> values_;
};

// A graph of the mesh's actors, without their code.
absl::StatusOr<v1::GraphDef> StandIns(const v1::GraphDef& graph, int index) {
  const std::string path = ItemPath("meshes", index);
  RETURN_IF_ERROR(scheduler::CheckMesh(graph.meshes(index), path));
  v1::GraphDef def;
  for (const std::string& name : graph.meshes(index).actors()) {
    const auto found = std::ranges::find(graph.actors(), name, &v1::ActorDef::name);
    if (found == graph.actors().end())
      return BadGraph(path + ".actors", "there is no actor called ", Quote(name), ".");
    v1::ActorDef& actor = *def.add_actors() = *found;
    if (actor.has_existing()) continue;
    actor.clear_code();
    actor.clear_init();
    actor.clear_init_args();
    actor.clear_runtime_env();
    auto& variables = *actor.mutable_runtime_env()->mutable_env_vars() =
        found->runtime_env().env_vars();
    variables.try_emplace("OMP_NUM_THREADS", "1");
  }
  return def;
}

absl::StatusOr<v1::MeshCosts> Measure(const std::shared_ptr<client::Session>& session,
                                      const v1::GraphDef& stand_ins) {
  auto time_of_one = [&](const std::string& op, Dims shape, int layers) -> absl::StatusOr<double> {
    Probe probe(stand_ins, shape);
    probe.AddLayer(op);
    ASSIGN_OR_RETURN(const double before, Probe(probe).Time(session));
    for (int layer = 0; layer < layers; ++layer) probe.AddLayer(op);
    ASSIGN_OR_RETURN(const double after, std::move(probe).Time(session));
    return std::max(after - before, 0.0) / layers;
  };
  ASSIGN_OR_RETURN(const double linear, time_of_one("linear", {kRows, kWidth}, 4));
  ASSIGN_OR_RETURN(const double small, time_of_one("all_reduce", {1}, 64));
  ASSIGN_OR_RETURN(const double large, time_of_one("all_reduce", {kRows, kWidth}, 16));
  const double ranks = stand_ins.actors_size();
  const double received = 2 * (ranks - 1) / ranks * kRows * kWidth * sizeof(float);
  v1::MeshCosts costs;
  costs.set_multiply_add(linear / (kRows * kWidth * kWidth));
  costs.set_collective(small);
  costs.set_byte(received == 0 ? 0 : std::max(large - small, 0.0) / received);
  return costs;
}

}  // namespace

absl::Status Calibrate(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::GraphSource source, client::GraphSource::Load(flags.target));
  if (source.def.meshes().empty())
    return BadArgument(Quote(flags.target), " has no meshes, so there is nothing to measure.");
  ASSIGN_OR_RETURN(const auto session, client::Session::Open(flags.address, flags.credentials));
  std::vector<Value::Entry> results;
  for (int index = 0; const v1::MeshDef& mesh : source.def.meshes()) {
    const absl::StatusOr<v1::GraphDef> stand_ins = StandIns(source.def, index++);
    if (!stand_ins.ok()) return source.Locate(stand_ins.status());
    ASSIGN_OR_RETURN(const v1::MeshCosts costs, Measure(session, *stand_ins));
    results.emplace_back(mesh.name(), Value::Map({{"multiply_add", costs.multiply_add()},
                                                  {"collective", costs.collective()},
                                                  {"byte", costs.byte()}}));
    if (flags.json) continue;
    std::cout << absl::StrFormat(
        "# For mesh %s:\ncosts: {multiply_add: %.2e, collective: %.2e, byte: %.2e}\n",
        Quote(mesh.name()), costs.multiply_add(), costs.collective(), costs.byte());
  }
  if (flags.json) std::cout << WriteJson(Value::Map(results)) << '\n';
  return absl::OkStatus();
}

}  // namespace daglane::cli
