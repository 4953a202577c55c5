#include "python/extension/bind_client.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "client/actor_handle.h"
#include "client/format/listing_format.h"
#include "client/graph_handle.h"
#include "client/replica_chooser.h"
#include "core/base/cancellation.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/value/json_writer.h"
#include "python/extension/bind_execute.h"
#include "python/extension/bind_partitioner.h"
#include "python/extension/value_conversion.h"
#include "scheduler/format/plan_format.h"

namespace daglane::python {
namespace {

using client::ActorHandle;
using client::GraphHandle;
using SessionPtr = std::shared_ptr<client::Session>;

// Runs a call to the daemon. If a signal handler raises meanwhile, the call is cancelled.
template <class Body>
auto Remotely(const Body& body) {
  RefuseForkedChild();
  bool has_raised = false;
  auto run_signal_handlers = [&has_raised, state = PyThreadState_Get(),
                              due = Clock::now() + kSignalCheck]() mutable {
    if (has_raised || Clock::now() < due) return has_raised;
    RestoreGil(state);
    has_raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    due = Clock::now() + kSignalCheck;
    return has_raised;
  };
  auto result = WithoutGil([&] {
    const CancellationScope scope(run_signal_handlers);
    return body();
  });
  if (has_raised) throw nb::python_error();
  return Check(std::move(result));
}

template <class Client>
class Handle final : public FeederOwner {
 public:
  explicit Handle(std::unique_ptr<Client> client)
      : FeederOwner(client->feeder()), client_(client.release()) {}
  Client* operator->() const { return client_.get(); }

 private:
  Owned<Client> client_;
};

using Graph = Handle<GraphHandle>;
using Actor = Handle<ActorHandle>;

class Session {
 public:
  Session(const std::string& address, const std::string& token_file, const std::string& tls_ca) {
    WatchForks();
    session_.reset(new SessionPtr(Remotely([&] {
      return client::Session::Open(address, {token_file, tls_ca}, client::Session::Logs::kKept);
    })));
  }

  const SessionPtr& operator->() const { return *session_; }

  Graph Compile(const std::optional<std::string>& file, nb::handle fragment, bool publish,
                bool replace) const {
    Packer packer;
    const Value addition = packer.Pack(fragment);
    return Graph(Remotely([&]() -> absl::StatusOr<std::unique_ptr<GraphHandle>> {
      ASSIGN_OR_RETURN(client::GraphSource source,
                       file ? client::GraphSource::Load(*file) : client::GraphSource());
      RETURN_IF_ERROR(source.Merge(addition));
      return GraphHandle::Compile(
          *session_, source, publish ? std::optional(client::Publication{replace}) : std::nullopt);
    }));
  }

  Graph FindGraph(const std::string& name) const {
    return Graph(Remotely([&] { return GraphHandle::Find(*session_, name); }));
  }

  Actor CreateActor(nb::handle definition, bool detached) const {
    Packer packer;
    const Value fields = packer.Pack(definition);
    return Actor(Remotely([&] {
      return ActorHandle::Create(*session_, fields, {.detached = detached, .wait = false});
    }));
  }

  Actor FindActor(const std::string& name) const {
    return Actor(Remotely([&] { return ActorHandle::Find(*session_, name); }));
  }

  // The name, host, GPUs, address and labels of each that answers.
  auto Nodes() const {
    using Labels = std::map<std::string, std::string>;
    const v1::Cluster cluster = Remotely([&] { return (*session_)->rpc().GetCluster(); });
    std::vector<std::tuple<std::string, std::string, std::vector<std::string>, std::string, Labels>>
        nodes;
    for (const v1::Node& node : cluster.nodes()) {
      if (node.why_unreachable().empty())
        nodes.emplace_back(node.name(), node.host(),
                           std::vector(node.gpus().begin(), node.gpus().end()), node.address(),
                           Labels(node.labels().begin(), node.labels().end()));
    }
    return nodes;
  }

  nb::object NextLog() const {
    const std::optional<std::string> text = WithoutGil([&] { return (*session_)->NextLog(); });
    return text ? nb::object(ToStr(*text)) : nb::none();
  }

  void Close() const {
    if (!IsForkedChild()) Remotely([&] { return (*session_)->Close(), absl::OkStatus(); });
  }

 private:
  Owned<SessionPtr> session_;
};

class Trace {
 public:
  Trace(const Graph& graph, const std::string& path)
      : tracer_(Remotely([&] { return graph->Trace(path); }).release()) {}

  uint64_t Stop() const {
    return Remotely([&] { return tracer_->Stop(); });
  }

 private:
  Owned<client::Tracer> tracer_;
};

std::string Render(const Graph& graph, std::string_view format, bool channel_details) {
  using scheduler::ChannelDetails;
  const ChannelDetails details = channel_details ? ChannelDetails::kShown : ChannelDetails::kHidden;
  if (format == "dot") return scheduler::FormatPlanDot(graph->plan(), details);
  return format == "mermaid" ? scheduler::FormatPlanMermaid(graph->plan(), details)
                             : scheduler::FormatPlanText(graph->plan());
}

void BindGraph(nb::module_& module) {
  nb::class_<Graph, FeederOwner>(module, "Graph")
      .def_prop_ro("name", [](const Graph& self) { return self->name(); })
      .def_prop_ro("warnings",
                   [](const Graph& self) {
                     return std::vector(self->plan().warnings().begin(),
                                        self->plan().warnings().end());
                   })
      .def(
          "keep", [](const Graph&, nb::handle) {}, nb::keep_alive<1, 2>())
      .def("render", &Render)
      .def_prop_ro("instance", [](const Graph& self) { return self->instance(); })
      .def("describe",
           [](const Graph& self) {
             return ToStr(client::FormatDescription(Remotely([&] { return self->Describe(); })));
           })
      .def_prop_ro(
          "plan", [](const Graph& self) { return WriteJson(scheduler::PlanToValue(self->plan())); })
      .def("teardown", [](const Graph& self, bool kill_actors) {
        Remotely([&] { return self->Teardown(kill_actors); });
      });
}

void BindActor(nb::module_& module) {
  nb::class_<Actor, FeederOwner>(module, "Actor")
      .def_prop_ro("name", [](const Actor& self) { return self->name(); })
      .def_prop_ro("instance", [](const Actor& self) { return self->instance(); })
      .def_prop_ro("has_failed", [](const Actor& self) { return self->has_failed(); })
      .def_prop_ro("num_replicas", [](const Actor& self) { return self->num_replicas(); })
      .def_prop_ro("generators",
                   [](const Actor& self) {
                     std::vector<std::string> names;
                     for (const v1::MethodDef& method : self->methods()) {
                       if (method.generator()) names.push_back(method.name());
                     }
                     return names;
                   })
      .def("other_replicas",
           [](const Actor& self) {
             nb::list others;
             for (auto& each : Remotely([&] { return self->OtherReplicas(); }))
               others.append(Actor(std::move(each)));
             return others;
           })
      .def("cancel_call",
           [](const Actor& self, uint64_t number) {
             Remotely([&] { return self->CancelCall(number); });
           })
      .def("restart", [](const Actor& self) { Remotely([&] { return self->Restart(); }); })
      .def("kill", [](const Actor& self) { Remotely([&] { return self->Kill(); }); });

  nb::class_<client::ReplicaChooser>(module, "ReplicaChooser")
      .def("__init__",
           [](client::ReplicaChooser* self, const std::vector<const Actor*>& replicas) {
             std::vector<std::shared_ptr<client::Feeder>> feeders(replicas.size());
             std::ranges::transform(replicas, feeders.begin(), [](const Actor* each) {
               return each->feeder().shared_from_this();
             });
             WithoutGil([&] { new (self) client::ReplicaChooser(std::move(feeders)); });
           })
      .def("choose", [](client::ReplicaChooser& self) {
        RefuseForkedChild();
        return self.Choose();
      });
}

}  // namespace

void BindClient(nb::module_& module) {
  BindPartitioner(module);
  module.attr("VERSION") = kVersion;
  module.def("find_program", [](std::string_view name) { return Check(FindProgram(name)); });

  BindGraph(module);
  BindActor(module);

  nb::class_<Trace>(module, "Trace")
      .def(nb::init<const Graph&, const std::string&>())
      .def("stop", &Trace::Stop);

  nb::class_<Session>(module, "Session")
      .def(nb::init<const std::string&, const std::string&, const std::string&>())
      .def_prop_ro("address", [](const Session& self) { return self->rpc().address().ToString(); })
      .def("compile", &Session::Compile, nb::arg("file").none(), nb::arg("fragment"),
           nb::arg("publish"), nb::arg("replace") = false)
      .def("find_graph", &Session::FindGraph)
      .def("create_actor", &Session::CreateActor)
      .def("find_actor", &Session::FindActor)
      .def("nodes", &Session::Nodes)
      .def("next_log", &Session::NextLog)
      .def("close", &Session::Close);
}

}  // namespace daglane::python
