// libdaglane's side of <daglane/client_abi.h>.
#include <daglane/client_abi.h>

#include <system_error>

#include "client/actor_handle.h"
#include "client/graph_handle.h"
#include "client/replica_chooser.h"
#include "client/rpc/address.h"
#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/packed_list.h"
#include "feeder/request_stream.h"

namespace daglane::client {
namespace {

using SessionPtr = std::shared_ptr<Session>;
using GraphPtr = std::unique_ptr<GraphHandle>;
using TracerPtr = std::unique_ptr<Tracer>;
using StreamPtr = std::unique_ptr<RequestStream>;

// An actor's replicas, of which most have one.
struct Replicas {
  std::vector<std::shared_ptr<ActorHandle>> handles;
  std::unique_ptr<ReplicaChooser> chooser;
};

const Value& AsValue(const daglane_value* raw) { return *reinterpret_cast<const Value*>(raw); }

// The handles in the public headers are null once moved from.
template <class T>
T& Unwrap(daglane_object* object) {
  if (T* found = Pooled<T>::Find(object)) return *found;
  throw Error(ErrorCode::kInvalidArgument, "the handle is empty, or has been moved from");
}

template <class T>
void Wrap(T value, daglane_object** out) {
  *out = Pooled<T>::Make(std::move(value)).release();
}

// No exception may cross the ABI.
template <class Body>
daglane_value Export(const Body& body) {
  return CatchErrors([&]() -> Value {
           try {
             return ValueOrError(body());
           } catch (const std::system_error& error) {  // A thread could not be started.
             return PackError({ErrorCode::kCapacity, error.what()});
           }
         })
      .Detach();
}

Deadline DeadlineAfter(int64_t timeout_ns) {
  if (timeout_ns == 0) return kAtOnce;
  if (timeout_ns < 0 || timeout_ns > int64_t{1} << 62) return kNever;
  return Clock::now() + std::chrono::nanoseconds(timeout_ns);
}

template <class Items>
Value Names(const Items& items) {
  return Value::Container(Value::Kind::kList, items.size(),
                          [&](size_t i) { return Value(items[i].name); });
}

absl::StatusOr<Value> WrapGraph(absl::StatusOr<GraphPtr> graph, daglane_object** out) {
  if (!graph.ok()) return graph.status();
  const Signature& signature = (*graph)->feeder().signature();
  Value description = Value::Map({{"name", (*graph)->name()},
                                  {"inputs", Names(signature.inputs)},
                                  {"outputs", Names(signature.outputs)}});
  Wrap(*std::move(graph), out);
  return description;
}

// Returns the name of the first.
Value WrapReplicas(std::vector<std::shared_ptr<ActorHandle>> handles, daglane_object** out) {
  std::vector<std::shared_ptr<Feeder>> feeders(handles.size());
  std::ranges::transform(handles, feeders.begin(),
                         [](const auto& each) { return each->feeder().shared_from_this(); });
  Value name = handles[0]->name();
  Wrap(Replicas{std::move(handles), std::make_unique<ReplicaChooser>(std::move(feeders))}, out);
  return name;
}

absl::StatusOr<Value> WrapActor(absl::StatusOr<std::unique_ptr<ActorHandle>> actor,
                                daglane_object** out) {
  if (!actor.ok()) return actor.status();
  ASSIGN_OR_RETURN(std::vector<std::unique_ptr<ActorHandle>> others, (*actor)->OtherReplicas());
  std::vector<std::shared_ptr<ActorHandle>> handles = {*std::move(actor)};
  std::ranges::move(others, std::back_inserter(handles));
  return WrapReplicas(std::move(handles), out);
}

Value GetAll(Execution& execution) {
  if (execution.num_outputs() == 1) return execution.Get(0);
  execution.Wait(kAllOutputs);
  Value failure;
  Value list = Value::Container(Value::Kind::kList, execution.num_outputs(), [&](size_t i) {
    Value output = execution.Get(i);
    if (failure.is_null() && IsError(output)) failure = output;
    return output;
  });
  return failure.is_null() ? list : failure;
}

absl::StatusOr<Value> GetOne(Execution& execution, const Value& which) {
  const Signature& signature = execution.feeder().signature();
  if (which.kind() == Value::Kind::kString) {
    ASSIGN_OR_RETURN(const size_t output, signature.FindOutput(which.AsString()));
    return execution.Get(output);
  }
  if (static_cast<uint64_t>(which.AsInt()) < execution.num_outputs())
    return execution.Get(which.AsInt());
  return BadArgument(signature.subject, " has no output number ", which.AsInt(), ".");
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

daglane_value daglane_file_load(const daglane_value* path, daglane_object** out) {
  return Export([&]() -> absl::StatusOr<Value> {
    ASSIGN_OR_RETURN(GraphSource source, GraphSource::Load(std::string(AsValue(path).AsString())));
    Wrap(std::move(source), out);
    return Value();
  });
}

daglane_value daglane_client_open(uint32_t abi_version, const daglane_value* address,
                                  const daglane_value* options, daglane_object** out) {
  return Export([&]() -> absl::StatusOr<Value> {
    if (abi_version != DAGLANE_ABI_VERSION) {
      return BadArgument("this program was built for version ", abi_version,
                         " of Daglane's ABI, but libdaglane has version ", DAGLANE_ABI_VERSION,
                         ".");
    }
    std::string target;
    if (!AsValue(address).is_null()) {
      target = AsValue(address).AsString();
      if (target.empty()) target = FromEnvironment("DAGLANE_ADDRESS");
    }
    CredentialFiles credentials;
    for (const auto& [key, value] : AsValue(options).AsEntries()) {
      if (key != "token_file" && key != "tls_ca")
        return BadArgument("there is no option called ", Quote(key), ".");
      (key == "tls_ca" ? credentials.tls_ca : credentials.token) = value.AsString();
    }
    ASSIGN_OR_RETURN(SessionPtr session, Session::Open(target, credentials));
    Wrap(std::move(session), out);
    return Value();
  });
}

daglane_value daglane_client_address(daglane_object* client) {
  return Export([&] { return Value(Unwrap<SessionPtr>(client)->rpc().address().ToString()); });
}

daglane_value daglane_graph_compile(daglane_object* client, daglane_object* file,
                                    const daglane_value* fragment, uint32_t publish,
                                    daglane_object** out) {
  return Export([&]() -> absl::StatusOr<Value> {
    GraphSource source = file == nullptr ? GraphSource() : Unwrap<GraphSource>(file);
    RETURN_IF_ERROR(source.Merge(AsValue(fragment)));
    const std::optional<Publication> publication =
        publish != 0 ? std::optional(Publication{.replace = publish == 2}) : std::nullopt;
    return WrapGraph(GraphHandle::Compile(Unwrap<SessionPtr>(client), source, publication), out);
  });
}

daglane_value daglane_graph_find(daglane_object* client, const daglane_value* name,
                                 daglane_object** out) {
  return Export([&] {
    return WrapGraph(GraphHandle::Find(Unwrap<SessionPtr>(client), AsValue(name).AsString()), out);
  });
}

daglane_value daglane_graph_execute(daglane_object* graph, daglane_value* inputs,
                                    uint64_t num_inputs, int64_t timeout_ns, int64_t deadline_ns,
                                    daglane_object** out) {
  return CatchErrors([&] {
           ExecutionRef execution;
           Value error = Unwrap<GraphPtr>(graph)->feeder().Submit(
               {reinterpret_cast<Value*>(inputs), num_inputs}, DeadlineAfter(timeout_ns), execution,
               {DeadlineAfter(deadline_ns == 0 ? 1 : deadline_ns)});
           *out = execution.release();
           return error;
         })
      .Detach();
}

daglane_value daglane_graph_stream(daglane_object* graph, daglane_value* inputs,
                                   uint64_t num_inputs, int64_t deadline_ns, daglane_object** out) {
  return Export([&] {
    auto stream =
        std::make_unique<RequestStream>(Unwrap<GraphPtr>(graph)->feeder().shared_from_this(),
                                        std::span(reinterpret_cast<Value*>(inputs), num_inputs),
                                        DeadlineAfter(deadline_ns == 0 ? 1 : deadline_ns));
    Value refusal = stream->refusal();
    if (!IsError(refusal)) Wrap(std::move(stream), out);
    return refusal;
  });
}

daglane_value daglane_stream_wait(daglane_object* stream, int64_t timeout_ns) {
  return Export([&] { return Value(Unwrap<StreamPtr>(stream)->Wait(DeadlineAfter(timeout_ns))); });
}

daglane_value daglane_stream_next(daglane_object* stream) {
  return Export([&] {
    RequestStream& open = *Unwrap<StreamPtr>(stream);
    open.Wait(kNever);
    std::vector<Value> outputs = open.Next();
    std::ranges::transform(outputs, outputs.begin(), ExpandPackedLists);
    const auto error = std::ranges::find_if(outputs, IsError);
    return error != outputs.end() ? *error : Value::List(outputs);
  });
}

daglane_value daglane_graph_arrange(daglane_object* graph, const daglane_value* named) {
  return Export([&]() -> absl::StatusOr<Value> {
    ASSIGN_OR_RETURN(
        const std::vector<Value> inputs,
        Unwrap<GraphPtr>(graph)->feeder().signature().Arrange(AsValue(named).AsEntries()));
    return Value::List(inputs);
  });
}

daglane_value daglane_graph_borrow(daglane_object* graph, uint64_t input, uint8_t dtype,
                                   const int64_t* shape, uint64_t rank) {
  return CatchErrors([&] {
           return Unwrap<GraphPtr>(graph)->feeder().Borrow(input, static_cast<DType>(dtype),
                                                           std::span(shape, rank));
         })
      .Detach();
}

daglane_value daglane_graph_ready_fd(daglane_object* graph) {
  return Export([&] { return Unwrap<GraphPtr>(graph)->feeder().ReadyFd(); });
}

daglane_value daglane_graph_teardown(daglane_object* graph, uint32_t kill_actors) {
  return Export([&] { return ToErrorValue(Unwrap<GraphPtr>(graph)->Teardown(kill_actors != 0)); });
}

daglane_value daglane_graph_trace(daglane_object* graph, const daglane_value* path,
                                  daglane_object** out) {
  return Export([&]() -> absl::StatusOr<Value> {
    ASSIGN_OR_RETURN(TracerPtr tracer,
                     Unwrap<GraphPtr>(graph)->Trace(std::string(AsValue(path).AsString())));
    Wrap(std::move(tracer), out);
    return Value();
  });
}

daglane_value daglane_trace_stop(daglane_object* trace) {
  return Export([&]() -> absl::StatusOr<Value> {
    ASSIGN_OR_RETURN(const uint64_t dropped, Unwrap<TracerPtr>(trace)->Stop());
    return static_cast<int64_t>(dropped);
  });
}

daglane_value daglane_actor_create(daglane_object* client, const daglane_value* actor,
                                   uint32_t detached, daglane_object** out) {
  return Export([&] {
    return WrapActor(ActorHandle::Create(Unwrap<SessionPtr>(client), AsValue(actor),
                                         {.detached = detached != 0, .wait = true}),
                     out);
  });
}

daglane_value daglane_actor_find(daglane_object* client, const daglane_value* name,
                                 daglane_object** out) {
  return Export([&] {
    return WrapActor(ActorHandle::Find(Unwrap<SessionPtr>(client), AsValue(name).AsString()), out);
  });
}

daglane_value daglane_actor_call(daglane_object* actor, const daglane_value* method,
                                 const daglane_value* args, const daglane_value* kwargs,
                                 daglane_object** out) {
  return Export([&] {
    ExecutionRef call;
    const Replicas& replicas = Unwrap<Replicas>(actor);
    Value error = replicas.handles[replicas.chooser->Choose()]->Call(
        AsValue(method).AsString(), AsValue(args), AsValue(kwargs), call);
    *out = call.release();
    return error;
  });
}

daglane_value daglane_actor_kill(daglane_object* actor) {
  return Export([&] {
    absl::Status status;
    for (const std::shared_ptr<ActorHandle>& each : Unwrap<Replicas>(actor).handles)
      status.Update(each->Kill());
    return ToErrorValue(status);
  });
}

daglane_value daglane_actor_replica(daglane_object* actor, uint64_t position,
                                    daglane_object** out) {
  return Export([&] {
    const Replicas& replicas = Unwrap<Replicas>(actor);
    return position < replicas.handles.size() ? WrapReplicas({replicas.handles[position]}, out)
                                              : Value();
  });
}

uint32_t daglane_ref_wait(daglane_object* ref, int64_t timeout_ns) {
  Execution* execution = ExecutionRef::Find(ref);
  // An empty ref is ready, and getting it says what is wrong.
  if (execution == nullptr) return 1;
  // So is a call for which this thread would wait for ever.
  const Deadline deadline = DeadlineAfter(timeout_ns);
  if (deadline == kNever && IsError(execution->CheckForSelfWait())) return 1;
  return execution->Wait(kAllOutputs, deadline) ? 1 : 0;
}

void daglane_ref_cancel(daglane_object* ref) {
  if (Execution* execution = ExecutionRef::Find(ref)) execution->Cancel();
}

daglane_value daglane_ref_get(daglane_object* ref, const daglane_value* which) {
  return CatchErrors([&] {
           auto& execution = Unwrap<Execution>(ref);
           return AsValue(which).is_null() ? GetAll(execution)
                                           : ValueOrError(GetOne(execution, AsValue(which)));
         })
      .Detach();
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace daglane::client
