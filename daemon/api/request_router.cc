#include "daemon/api/request_router.h"

#include "client/rpc/daemon_stub.h"
#include "core/value/error_value.h"
#include "daemon/api/cluster_lookup.h"

namespace daglane::daemon {
namespace {

void StartExecution(const RequestPtr& request, const std::shared_ptr<ExecutionQueue>& queue,
                    const RequestRouter::OnStarted& on_started) {
  request->StartOn(queue);
  on_started(queue->signature().max_inflight);
}

void Forward(const RequestRelay& relay, const RequestPtr& request,
             const RequestRouter::OnStarted& on_started) {
  relay.Forward(request, std::bind_front(on_started, relay.max_inflight()));
}

}  // namespace

RequestRouter::Key RequestRouter::KeyOf(const v1::ExecuteRequest& request) {
  return {request.has_graph(), request.has_graph() ? request.graph() : request.call().actor(),
          request.instance()};
}

void RequestRouter::Start(const RequestPtr& request, OnStarted on_started) {
  RequestGate& gate = *context_->gate;
  if (const absl::Status admitted = request->Admit(gate); !admitted.ok()) {
    request->Refuse(ToErrorValue(admitted));
    return on_started(kMaxInflight);
  }
  const v1::ExecuteRequest& message = request->request();
  if (message.has_graph()) {
    if (const auto queue = gate.FindQueue(message.graph(), message.instance()))
      return StartExecution(request, queue, on_started);
  }
  // An actor that is known only by its name may since have been made again on this node.
  const bool may_be_here = message.has_call() && message.instance() == 0;
  if (const RequestRelay* relay = may_be_here ? nullptr : FindRelay(KeyOf(message)))
    return Forward(*relay, request, on_started);
  context_->spawn(
      std::bind_front(&RequestRouter::Locate, shared_from_this(), request, std::move(on_started)));
}

const RequestRelay* RequestRouter::FindRelay(const Key& key) const {
  const auto found = relays_.find(key);
  return found == relays_.end() || found->second.has_ended() ? nullptr : &found->second;
}

absl::StatusOr<CallBroker::QueuePtr> RequestRouter::QueueFor(const v1::ExecuteRequest& call,
                                                             const ActorPtr& actor) {
  CallBroker& broker = context_->registry.calls();
  if (call.ticket().empty()) return broker.SharedQueueOf(actor);
  CallBroker::QueuePtr& queue = own_queues_[actor->instance()];
  if (queue == nullptr) {
    ASSIGN_OR_RETURN(queue, broker.OpenQueue(actor));
  }
  return queue;
}

Async<> RequestRouter::Locate(RequestPtr request, OnStarted on_started) {
  const absl::Status located = co_await CatchExceptions(TryToLocate(request, on_started));
  if (located.ok()) co_return;
  request->Refuse(ToErrorValue(located));
  on_started(kMaxInflight);
}

Async<absl::Status> RequestRouter::TryToLocate(const RequestPtr& request,
                                               const OnStarted& on_started) {
  Registry& registry = context_->registry;
  const Key key = KeyOf(request->request());
  const client::Target target{std::get<1>(key), std::get<2>(key), request->request().node()};
  const bool is_call = request->request().has_call();
  absl::Status not_here;
  if (is_call) {
    auto actor = registry.resources().actors().Find(target.name, target.instance);
    if (actor.ok()) {
      if (target.instance == 0) actor = registry.calls().LeastBusyReplica(*actor);
      if (const Value& death = (*actor)->worker()->death_error(); IsError(death)) {
        request->FailCall(death);
        on_started(kMaxInflight);
        co_return absl::OkStatus();
      }
      CO_ASSIGN_OR_RETURN(const auto queue, QueueFor(request->request(), *actor));
      RunOnRpcThread(std::bind_front(StartExecution, request, queue, on_started));
      co_return absl::OkStatus();
    }
    not_here = actor.status();
  } else {
    absl::StatusOr<GraphPtr> graph = registry.FindGraph(target.name, target.instance);
    if (request->request().execute_only() &&
        (graph.ok() ? (*graph)->session() != nullptr : absl::IsNotFound(graph.status())))
      graph = NoPublishedGraph(target.name);
    // What holds it up may name a file.
    if (request->request().execute_only() && absl::IsUnavailable(graph.status()))
      graph = client::NotRestored("graph", target.name, "");
    if (graph.ok()) {
      CO_ASSIGN_OR_RETURN(const auto queue, (*graph)->queue());
      RunOnRpcThread(std::bind_front(StartExecution, request, queue, on_started));
      co_return absl::OkStatus();
    }
    not_here = graph.status();
  }

  const RequestRelay* relay = FindRelay(key);
  if (relay == nullptr) {
    ClusterLookup lookup(registry, reach_);
    ClusterLookup::Result<const Peer*> search =
        is_call ? lookup.HolderOfActor(target) : lookup.HolderOfGraph(target);
    CO_ASSIGN_OR_RETURN(const Peer* holder, co_await search);
    if (holder == nullptr) co_return lookup.Qualify(not_here);
    const auto& graphs = holder->inventory.graphs();
    const size_t max_inflight =
        !is_call && graphs.contains(target.name) ? graphs.at(target.name) : kMaxInflight;
    relays_.erase(key);
    relay = &relays_.try_emplace(key, *holder, request->is_streamed(), max_inflight).first->second;
  }
  RunOnRpcThread([self = shared_from_this(), relay, request, on_started] {
    Forward(*relay, request, on_started);
  });
  co_return absl::OkStatus();
}

}  // namespace daglane::daemon
