// `daglane doctor`. Most checks run a small graph, since that finds whatever would stop a real one.
#include <iostream>

#include "client/graph_handle.h"
#include "client/rpc/address.h"
#include "core/base/gpu_uuid.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/text_table.h"
#include "core/value/error_value.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "tools/cli/commands.h"

namespace daglane::cli {
namespace {

constexpr std::chrono::seconds kPatience(60);
// Enough for some hundreds of actors.
constexpr uint64_t kEnoughDescriptors = 8192;

// A warning is about something that not every graph needs.
enum class Verdict { kOk, kWarning, kProblem };

struct Finding {
  Verdict verdict;
  std::string node;
  std::string check;
  std::string found;
  std::string remedy;
};

std::string NameOf(Verdict verdict) {
  return verdict == Verdict::kOk ? "ok" : verdict == Verdict::kWarning ? "warning" : "problem";
}

Value Task(std::string_view name, std::string_view actor, std::string_view op,
           std::initializer_list<Value> args) {
  return Value::Map({{"name", name}, {"actor", actor}, {"op", op}, {"args", Value::List(args)}});
}

class Doctor {
 public:
  explicit Doctor(std::shared_ptr<client::Session> session) : session_(std::move(session)) {}

  absl::StatusOr<std::vector<Finding>> Examine() && {
    ASSIGN_OR_RETURN(const v1::Cluster cluster, session_->rpc().GetCluster());
    ASSIGN_OR_RETURN(const v1::ListResponse listed, session_->rpc().List(/*stats=*/true));
    std::vector<std::string> well;
    for (const v1::Node& node : cluster.nodes()) {
      node_ = node.name();
      if (!Note("daemon", node.why_unreachable(), "answers", Verdict::kProblem,
                "Start daglaned there, with the same token and release, and open its port."))
        continue;
      const auto stats = std::ranges::find(listed.nodes(), node_, &v1::NodeStats::name);
      if (stats != listed.nodes().end()) CheckLimits(*stats);
      if (!CheckWorkers(/*is_own=*/well.empty())) continue;
      well.push_back(node_);
      CheckGpus(node);
    }
    CheckNccl();
    // Each node's connections to the first were tried with its workers.
    for (size_t i = 2; i < well.size(); ++i) {
      node_ = well[i];
      Note("data from " + well[i - 1],
           Try({Actor("a", well[i - 1]), Actor("b", node_)},
               {Task("h", "a", "identity", {"x"}), Task("y", "b", "identity", {"h"})}),
           "arrives", Verdict::kProblem, kOpenDataPorts);
    }
    for (const v1::GraphInfo& graph : listed.graphs()) {
      node_ = graph.node();
      const bool restarts = graph.state() == v1::STATE_RESTARTING;
      Note(
          "graph " + Quote(graph.name()),
          restarts ? "is restarting, and " + graph.holdup() : graph.failure(), "has not failed",
          Verdict::kWarning,
          restarts
              ? "If that lasts, see `daglane logs`."
              : "See `daglane logs`, and then tear it down. With max_restarts, it would outlast an "
                "actor.");
    }
    return std::move(findings_);
  }

 private:
  struct Gpu {
    std::string node;
    int index;
    bool is_mig;
  };

  static constexpr std::string_view kOpenDataPorts =
      "Let the nodes reach each other's data ports, which --data-port fixes.";

  static Value Actor(std::string_view name, std::string_view node,
                     std::vector<Value::Entry> fields = {}) {
    fields.insert(fields.end(), {{"name", name}, {"node", node}});
    return Value::Map(fields);
  }

  // Says whether all is well, which it is if there is no `fault`.
  bool Note(const std::string& check, std::string_view fault, std::string_view otherwise,
            Verdict verdict, std::string_view remedy) {
    findings_.push_back(
        fault.empty() ? Finding{Verdict::kOk, node_, check, std::string(otherwise)}
                      : Finding{verdict, node_, check, std::string(fault), std::string(remedy)});
    return fault.empty();
  }

  // Runs a graph from the matrix x to y, and returns what went wrong.
  std::string Try(std::initializer_list<Value> actors, std::initializer_list<Value> tasks) const {
    auto run = [&]() -> absl::Status {
      client::GraphSource source;
      RETURN_IF_ERROR(
          source.Merge(Value::Map({{"name", "doctor"},
                                   {"actors", Value::List(actors)},
                                   {"inputs", Value::List({Value::Map({{"name", "x"}})})},
                                   {"tasks", Value::List(tasks)},
                                   {"outputs", Value::List({"y"})}})));
      // A Python actor would otherwise take this folder with it.
      source.def.mutable_actors(0)->clear_runtime_env();
      ASSIGN_OR_RETURN(const auto graph,
                       client::GraphHandle::Compile(session_, source, /*publish=*/std::nullopt));
      Value x = Tensor::Of(std::vector<float>(4), {2, 2});
      client::ExecutionRef execution;
      RETURN_IF_ERROR(ToStatus(graph->feeder().Submit({&x, 1}, kNever, execution)));
      if (!execution->Wait(0, Clock::now() + kPatience))
        return absl::DeadlineExceededError("no result came.");
      return ToStatus(execution->Get(0));
    };
    return std::string(run().message());
  }

  void CheckLimits(const v1::NodeStats& stats) {
    const std::string descriptors =
        absl::StrCat(stats.descriptors(), " of ", stats.descriptor_limit(), " in use");
    const bool is_tight =
        stats.descriptor_limit() < std::max(kEnoughDescriptors, stats.descriptors() * 5 / 4);
    Note("descriptors", is_tight ? descriptors : "", descriptors, Verdict::kWarning,
         "Raise the daemon's hard limit, with `ulimit -Hn` or systemd's LimitNOFILE.");
    const std::string memory = absl::StrCat(FormatBytes(stats.shm_bytes()), " of ",
                                            FormatBytes(stats.shm_budget_bytes()), " in use");
    const bool is_empty_promise = stats.shm_budget_bytes() > stats.memory_bytes();
    Note("shared memory",
         is_empty_promise ? memory + ", but there is only " + FormatBytes(stats.memory_bytes())
         : stats.shm_bytes() > stats.shm_budget_bytes() / 5 * 4 ? memory
                                                                : "",
         memory, Verdict::kWarning,
         is_empty_promise ? "Lower daglaned's --shm-budget, or the kernel will kill something "
                            "before a graph is refused."
                          : "Raise daglaned's --shm-budget, or lower the graphs' max_inflight.");
  }

  bool CheckWorkers(bool is_own) {
    if (!Note("workers", Try({Actor("a", node_)}, {Task("y", "a", "identity", {"x"})}),
              "start and answer", Verdict::kProblem,
              absl::StrCat("Keep libexec/daglane-worker with daglaned, and leave it processes, "
                           "descriptors and shared memory. ",
                           is_own ? "" : kOpenDataPorts)))
      return false;
    Note("OpenBLAS", Try({Actor("a", node_)}, {Task("y", "a", "linear", {"x", "x"})}), "multiplies",
         Verdict::kWarning, "For `linear`, keep the installation's lib folder whole.");
    Note("Python actors",
         Try({Actor("a", node_, {{"python", "collections:UserList"}})},
             {Value::Map({{"name", "y"}, {"actor", "a"}, {"method", "__len__"}})}),
         "start and answer", Verdict::kWarning,
         "Set the daemon's DAGLANE_PYTHON to one that can import daglane, or give actors a "
         "py_executable.");
    return true;
  }

  void CheckGpus(const v1::Node& node) {
    if (node.gpus().empty()) Note("GPUs", "", "none: " + node.why_no_gpus(), Verdict::kOk, "");
    for (int index = 0; index < node.gpus_size(); ++index) {
      const Gpu gpu{node_, index, IsMigInstance(node.gpus(index))};
      if (Note(node.gpus(index), TryEdge(gpu, gpu), "passes a tensor between two actors",
               Verdict::kWarning,
               "If other actors hold the GPU, try again when it is free. Otherwise see "
               "nvidia-smi.")) {
        usable_gpus_.push_back(gpu);
      }
    }
    if (usable_gpus_.empty() || usable_gpus_.back().node != node_) return;
    const Value actor = OnGpu("a", usable_gpus_.back());
    if (Note("built-in ops on GPUs", Try({actor}, {Task("y", "a", "relu", {"x"})}), "run",
             Verdict::kWarning, "Actors' own GPU code does not need them.")) {
      Note("cuBLAS", Try({actor}, {Task("y", "a", "linear", {"x", "x"})}), "multiplies",
           Verdict::kWarning, "Only the built-in op `linear` needs it.");
    }
  }

  // Tries each node's NCCL, with another GPU of that node if there is one.
  void CheckNccl() {
    for (const Gpu& own : usable_gpus_) {
      if (&own != &*std::ranges::find(usable_gpus_, own.node, &Gpu::node)) continue;
      node_ = own.node;
      const Gpu* other = nullptr;
      for (const Gpu& each : usable_gpus_) {
        const bool is_local = each.node == own.node;
        if (is_local && (&each == &own || (each.is_mig && own.is_mig))) continue;
        if (other == nullptr || is_local) other = &each;
      }
      if (other == nullptr) {
        Note("NCCL", "", "not tried, as that takes two GPUs", Verdict::kOk, "");
        continue;
      }
      Note("NCCL", TryEdge(own, *other), "passes a tensor between two GPUs", Verdict::kWarning,
           "Only edges and collectives between GPUs need it. NCCL_DEBUG=INFO, set for the daemon, "
           "makes it say more.");
    }
  }

  static Value OnGpu(std::string_view name, const Gpu& gpu) {
    return Actor(name, gpu.node, {{"gpu_ids", Value::List({gpu.index})}, {"num_gpus", 0.001}});
  }

  // Passes a tensor from one GPU to the other, with no kernel.
  std::string TryEdge(const Gpu& from, const Gpu& to) const {
    auto sent = [](std::string_view name, std::string_view actor, std::string_view arg) {
      return Value::Map({{"name", name},
                         {"actor", actor},
                         {"op", "identity"},
                         {"args", Value::List({arg})},
                         {"with_tensor_transport", Value::Map({{"device", "gpu"}})}});
    };
    // The first edge only puts the tensor on the GPU.
    return Try({Actor("host", from.node), OnGpu("a", from), OnGpu("b", to)},
               {sent("g", "host", "x"), sent("h", "a", "g"), Task("y", "b", "identity", {"h"})});
  }

  std::shared_ptr<client::Session> session_;
  // The one being examined.
  std::string node_;
  std::vector<Gpu> usable_gpus_;
  std::vector<Finding> findings_;
};

absl::StatusOr<std::vector<Finding>> Examine(const Flags& flags) {
  // With no address, it examines the plain daemon if one is running, and otherwise a private one.
  absl::StatusOr<std::shared_ptr<client::Session>> session = client::Session::Open(
      flags.address.empty() ? client::kDefaultAddress : flags.address, flags.credentials);
  if (!session.ok() && flags.address.empty()) session = client::Session::Open("");
  if (session.ok()) return Doctor(*std::move(session)).Examine();
  return std::vector<Finding>{{Verdict::kProblem, "", "daemon",
                               std::string(session.status().message()),
                               "Start daglaned, and check --address and --token-file."}};
}

}  // namespace

absl::Status RunDoctor(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::vector<Finding> findings, Examine(flags));
  std::vector<Row> rows;
  for (const Finding& each : findings) {
    rows.push_back({NameOf(each.verdict), each.node, each.check, each.found});
    if (!each.remedy.empty()) rows.push_back({"", "", "", "-> " + each.remedy});
  }
  auto to_value = [](const Finding& each) {
    return Value::Map({{"verdict", NameOf(each.verdict)},
                       {"node", each.node},
                       {"check", each.check},
                       {"found", each.found},
                       {"remedy", each.remedy}});
  };
  std::cout << (flags.json
                    ? WriteJson(Value::Map({{"findings", ListOf(findings, to_value)}})) + "\n"
                    : FormatTable(rows));
  const auto problems = std::ranges::count(findings, Verdict::kProblem, &Finding::verdict);
  return problems == 0 ? absl::OkStatus()
                       : absl::UnavailableError("found " + Count(problems, "problem") + ".");
}

}  // namespace daglane::cli
