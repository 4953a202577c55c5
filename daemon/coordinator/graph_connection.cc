#include "daemon/coordinator/graph_connection.h"

#include "core/value/error_value.h"

namespace daglane::daemon {

GraphConnection::GraphConnection(Registry& registry, internal::ConnectGraph request,
                                 CallConnection::Notify notify)
    : notify_(std::move(notify)) {
  scope_.Spawn(Serve(registry, std::move(request)));
}

GraphConnection::~GraphConnection() {
  if (caller_ != nullptr) LocalCaller::Post(std::move(caller_), &LocalCaller::Leave);
}

Async<> GraphConnection::Serve(Registry& registry, internal::ConnectGraph request) {
  const absl::Status opened = co_await CatchExceptions(Open(registry, request));
  if (!opened.ok()) co_return notify_(internal::CALLS_ENDED, ToErrorValue(opened), {});
  co_await ended_.Wait();
  // The client may keep its handle for long, and the daemon needs none of this any more.
  LocalCaller::Post(std::move(caller_), [](const LocalCaller& /*dropped*/) {});
  notify_(internal::CALLS_ENDED, ended_.value(), {});
}

Async<absl::Status> GraphConnection::Open(Registry& registry,
                                          const internal::ConnectGraph& request) {
  CO_ASSIGN_OR_RETURN(const GraphPtr graph, registry.FindGraph(request.name(), request.instance()));
  CO_ASSIGN_OR_RETURN(const std::shared_ptr<ExecutionQueue> queue, graph->queue());
  CO_ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell, graph->CallerDoorbell());
  client::Signature signature = queue->signature();
  signature.max_inflight = request.max_inflight();
  signature.is_ordered = request.is_ordered();
  auto create = [signature, doorbell] { return client::ChannelPair::Create(signature, doorbell); };
  CO_ASSIGN_OR_RETURN(const client::ChannelPair::Ends ends,
                      co_await registry.resources().threads().pool().Run(std::move(create)));
  CO_ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, ends.daemon.Duplicate());
  CO_ASSIGN_OR_RETURN(client::ChannelPair channels, client::ChannelPair::Open(std::move(fds)));
  caller_ = std::make_shared<LocalCaller>(
      queue->shared_from_this(),
      LocalCaller::Options{std::move(signature), std::move(channels), request.source(),
                           registry.gate(), ended_.Setter()});
  queue->AddCaller(caller_, doorbell);
  notify_(internal::CALLS_CONNECTED, {}, ends.client);
  co_return absl::OkStatus();
}

void GraphConnection::OnMessage(const internal::ClientMessage& message) const {
  if (caller_ == nullptr) return;
  LocalCaller::Post(caller_, [message](LocalCaller& caller) {
    if (message.has_grant())
      return caller.Grant(message.grant().request(), message.grant().items());
    if (!message.has_release()) return caller.Cancel(message.cancel());
    caller.Release(message.release().request(),
                   Ticket::Parse(message.release().ticket()).value_or(Ticket()));
  });
}

}  // namespace daglane::daemon
