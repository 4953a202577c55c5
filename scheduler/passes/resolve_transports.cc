// Chooses a transport for each reader of each value, from the value's hint and where both ends run.
#include <algorithm>

#include "core/base/gpu_uuid.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

using Hint = v1::TransportHint;

struct Choice {
  v1::Transport transport;
  std::string reason;
};

class EdgeResolver {
 public:
  EdgeResolver(const ValidatedGraph& graph, const v1::Plan& plan, const GraphValue& value,
               int reader)
      : graph_(graph), plan_(plan), value_(value), writer_(value.writer), reader_(reader) {}

  // The first rule that fits wins.
  absl::StatusOr<Choice> Choose() const {
    if (writer_ == reader_)
      return Choice{v1::TRANSPORT_INTRA_PROCESS, value_.stays_in_partition
                                                     ? "Both ends are in one partition."
                                                     : "Both ends are the same actor."};
    if (value_.hint == nullptr) return ThroughHost("The value has no hint");
    const Hint::Transport asked = value_.hint->transport();
    if (asked == Hint::TRANSPORT_SHM) return ThroughHost("The hint asks for host memory");

    const bool automatic = asked == Hint::TRANSPORT_AUTO;
    if (value_.communicator && !automatic) {
      return writer_ == kClient || reader_ == kClient ? ThroughHost(EndWithoutGpu("The "))
                                                      : ThroughCommunicator();
    }
    const bool to_cpu = value_.hint->device() == Hint::DEVICE_CPU;
    if (automatic && !OnGpus()) return ThroughHost(EndWithoutGpu("The "));
    if (automatic && to_cpu) return ThroughHost("The hint asks for tensors on the CPU");
    if (to_cpu) {
      return Impossible("'device: cpu' asks for its tensors in host memory",
                        "Remove 'device: cpu', or use 'transport: auto'");
    }
    const bool same_gpu = ShareGpu(plan_, writer_, reader_);
    if (same_gpu && asked != Hint::TRANSPORT_NCCL) {
      return Choice{v1::TRANSPORT_CUDA_IPC, absl::StrCat("Both ends are on ", Gpu(writer_), ".")};
    }
    if (OnGpus() && !same_gpu && asked != Hint::TRANSPORT_CUDA_IPC) {
      if (value_.communicator) return ThroughCommunicator();
      if (automatic && IsMigInstance(GpuOf(plan_, writer_)) &&
          IsMigInstance(GpuOf(plan_, reader_)) && NodeOf(plan_, writer_) == NodeOf(plan_, reader_))
        return ThroughHost("NCCL may refuse two MIG instances");
      return Choice{v1::TRANSPORT_NCCL, absl::StrCat("The ends are ", TwoGpus(), ".")};
    }
    if (same_gpu) {
      return Impossible(
          absl::StrCat("both are on ", Gpu(writer_), ", and NCCL needs a GPU for each"),
          "Use 'transport: cuda_ipc' or 'transport: auto'");
    }
    if (OnGpus())
      return Impossible("they are " + TwoGpus(), "Use 'transport: nccl' or 'transport: auto'");
    const bool with_client = writer_ == kClient || reader_ == kClient;
    return Impossible(
        EndWithoutGpu("its "),
        with_client ? "Use 'transport: auto'"
                    : absl::StrCat("Give ", Who(GpuOf(plan_, writer_).empty() ? writer_ : reader_),
                                   " a GPU, or use 'transport: auto'"));
  }

  // Empty if there is nothing to warn of.
  std::string Warning() const {
    if (writer_ == reader_) return "";
    if (value_.hint == nullptr && OnGpus()) {
      return absl::StrCat(Quote(value_.name), " goes from ", Who(writer_), " to ", Who(reader_),
                          " through host memory, though both have GPUs. Add "
                          "'with_tensor_transport: {transport: auto}' to keep its tensors there.");
    }
    if (value_.hint != nullptr && value_.hint->device() == Hint::DEVICE_GPU &&
        GpuOf(plan_, reader_).empty()) {
      return absl::StrCat(Quote(value_.name), " asks for 'device: gpu', but ", Who(reader_),
                          " has no GPU, and gets its tensors in host memory.");
    }
    return "";
  }

 private:
  bool OnGpus() const { return !GpuOf(plan_, writer_).empty() && !GpuOf(plan_, reader_).empty(); }
  std::string Who(int actor) const {
    return actor == kClient ? "the client" : Quote(NameOf(plan_, actor));
  }
  std::string Node(int actor) const { return "node " + Printable(NodeOf(plan_, actor)); }
  std::string Gpu(int actor) const {
    return absl::StrCat(Printable(GpuOf(plan_, actor)), " of ", Node(actor));
  }
  std::string TwoGpus() const {
    return absl::StrCat("on different GPUs, ", Gpu(writer_), " and ", Gpu(reader_));
  }

  std::string EndWithoutGpu(std::string_view article) const {
    if (writer_ == kClient) return absl::StrCat(article, "writer is the client");
    if (reader_ == kClient) return absl::StrCat(article, "reader is the client");
    const int end = GpuOf(plan_, writer_).empty() ? writer_ : reader_;
    return absl::StrCat(article, end == writer_ ? "writer " : "reader ", Who(end), " on ",
                        Node(end), " has no GPU");
  }

  Choice ThroughHost(std::string_view why) const {
    if (NodeOf(plan_, writer_) == NodeOf(plan_, reader_)) {
      return {v1::TRANSPORT_SHM, absl::StrCat(why, ", and both ends are on ", Node(writer_), ".")};
    }
    return {v1::TRANSPORT_TCP,
            absl::StrCat(why, ", and it goes from ", Node(writer_), " to ", Node(reader_), ".")};
  }

  absl::StatusOr<Choice> ThroughCommunicator() const {
    const std::string name = Quote(value_.hint->communicator());
    for (const int end : {writer_, reader_}) {
      if (std::ranges::count(graph_.communicators[*value_.communicator], end) != 0) continue;
      return BadGraph(value_.Path() + ".with_tensor_transport", Quote(value_.name), " goes from ",
                      Who(writer_), " to ", Who(reader_), ", but the communicator ", name,
                      " has no rank for ", Who(end), ".");
    }
    return Choice{v1::TRANSPORT_SUPPLIED, "The hint names the communicator " + name + "."};
  }

  absl::Status Impossible(std::string_view cause, std::string_view remedy) const {
    return BadGraph(value_.Path() + ".with_tensor_transport", Quote(value_.name), " asks for ",
                    value_.hint->transport() == Hint::TRANSPORT_NCCL ? "nccl" : "cuda_ipc",
                    " from ", Who(writer_), " to ", Who(reader_), ", but ", cause, ". ", remedy,
                    ".");
  }

  const ValidatedGraph& graph_;
  const v1::Plan& plan_;
  const GraphValue& value_;
  int writer_;
  int reader_;
};

absl::Status AddEdges(const ValidatedGraph& graph, const GraphValue& value, int index,
                      v1::Plan& plan) {
  for (const int reader : value.readers) {
    const EdgeResolver resolver(graph, plan, value, reader);
    ASSIGN_OR_RETURN(Choice choice, resolver.Choose());
    v1::Edge& edge = *plan.add_edges();
    edge.set_value(index);
    edge.set_writer(value.writer);
    edge.set_reader(reader);
    edge.set_transport(choice.transport);
    edge.set_reason(std::move(choice.reason));
    if (std::string warning = resolver.Warning(); !warning.empty())
      plan.add_warnings(std::move(warning));
  }
  return absl::OkStatus();
}

// An actor whose first task reads only constants would run ahead of the client for ever. Such
// actors read one more value, which the client sends at the start of each execution. So do the
// actors that wait for their peers in a communicator, since it tells them when their turn has come.
// And so do those that exchange values with a replica, since it tells them which executions to
// expect from that, and when it has died.
GraphValue StartSignal(const ValidatedGraph& graph, const v1::Plan& plan) {
  std::vector<bool> takes_turns(graph.def->actors_size());
  std::vector<bool> used(graph.communicators.size());
  for (const v1::Edge& edge : plan.edges()) {
    if (IsRendezvous(edge.transport()))
      takes_turns[edge.writer()] = takes_turns[edge.reader()] = true;
    if (edge.writer() != kClient && edge.reader() != kClient && edge.writer() != edge.reader()) {
      if (IsReplica(plan, edge.writer())) takes_turns[edge.reader()] = true;
      if (IsReplica(plan, edge.reader())) takes_turns[edge.writer()] = true;
    }
    if (edge.transport() == v1::TRANSPORT_SUPPLIED)
      used[*graph.values[edge.value()].communicator] = true;
  }
  for (size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) continue;
    for (const int actor : graph.communicators[i]) takes_turns[actor] = true;
  }
  for (const GraphTask& task : graph.tasks) {
    if (task.meeting) takes_turns[task.actor] = true;
  }
  GraphValue start{.name = "(start)", .origin = v1::PlannedValue::ORIGIN_START};
  std::vector<bool> seen(graph.def->actors_size());
  for (const GraphTask& task : graph.tasks) {
    auto is_constant = [&](int arg) { return graph.values[arg].is_constant(); };
    if (!seen[task.actor] &&
        (takes_turns[task.actor] || std::ranges::all_of(task.args, is_constant))) {
      start.readers.push_back(task.actor);
    }
    seen[task.actor] = true;
  }
  return start;
}

}  // namespace

absl::Status ResolveTransports(const ValidatedGraph& graph, const Environment& /*environment*/,
                               v1::Plan& plan) {
  for (int i = 0; i < std::ssize(graph.values); ++i)
    RETURN_IF_ERROR(AddEdges(graph, graph.values[i], i, plan));
  const GraphValue start = StartSignal(graph, plan);
  if (start.readers.empty()) return absl::OkStatus();
  v1::PlannedValue& planned = *plan.add_values();
  planned.set_name(start.name);
  planned.set_origin(start.origin);
  return AddEdges(graph, start, plan.values_size() - 1, plan);
}

}  // namespace daglane::scheduler
