#include "daemon/coordinator/call_broker.h"

#include "absl/cleanup/cleanup.h"
#include "client/rpc/async_call.h"
#include "core/base/replica_name.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "daemon/base/hangup.h"
#include "daemon/cluster/peer_methods.h"
#include "daemon/node/part_connections.h"
#include "feeder/call_backend.h"
#include "transport/stream/poll_on_loop.h"

namespace daglane::daemon {
namespace {

ConnectionId DataConnectionOf(const internal::CallsRequest& request) {
  return {request.connection(), 0, ConnectionId::kValues};
}

std::string TlsKeyOf(const internal::CallsRequest& request) {
  return request.uses_tls() ? daemon::TlsKeyOf(request.secret(), DataConnectionOf(request)) : "";
}

// A death ends the socket too, and the report of that then comes first.
Async<> EndAfterHangup(int socket, std::string node, Clock::duration patience,
                       CallConnection& connection) {
  std::vector<int> sockets = {socket};
  const absl::StatusOr<size_t> ended = co_await AwaitHangup(std::move(sockets));
  if (!ended.ok()) co_return;
  co_await Sleep(patience);
  connection.End(PackError({.code = ErrorCode::kUnavailable,
                            .message = "the connection to node " + Quote(node) + " broke.",
                            .node = node}));
}

Async<> SetOnceEnded(ActorPtr actor, Future<bool> ended) {
  co_await actor->AwaitEnd();
  ended.Set(true);
}

// Gives the daemon's own feeder what a client would hear on its attach socket.
void TellOwnFeeder(const client::CallsListener& listener, internal::CallsState state,
                   const Value& error, const Descriptors& descriptors) {
  absl::StatusOr<std::vector<UniqueFd>> fds = descriptors.Duplicate();
  fds.ok() ? listener(state, error, *std::move(fds))
           : listener(state, ToErrorValue(fds.status()), {});
}

// Any thread may call the result. Its connections are not drained, since a drain waits for the
// requests that use them.
auto OwnConnector(const ActorPtr& actor) {
  using Slot = std::optional<CallConnection>;
  return [loop = EventLoop::Current(), weak = std::weak_ptr(actor)](
             const std::shared_ptr<Doorbell>& doorbell,
             const client::CallsListener& listener) -> std::shared_ptr<void> {
    const auto slot = std::make_shared<Slot>();
    loop.Post([slot, weak, doorbell, listener] {
      // An actor that has gone has had its queue closed.
      const ActorPtr living = weak.lock();
      if (living == nullptr) return;
      CallConnection& connection = slot->emplace(std::bind_front(TellOwnFeeder, listener), nullptr);
      const absl::Status opened = connection.OpenRings(living->worker(), DescriptorsOf(doorbell));
      if (!opened.ok()) connection.End(ToErrorValue(opened));
    });
    return {nullptr, [loop, slot](void* /*null*/) { loop.Post([slot] { slot->reset(); }); }};
  };
}

}  // namespace

Async<> CallBroker::ServeClient(internal::ConnectCalls request, Descriptors doorbell,
                                CallConnection::Notify notify) {
  Open open = [&](CallConnection& connection) {
    return OpenForClient(request, std::move(doorbell), connection);
  };
  co_await Serve(std::move(notify), std::move(open));
}

Async<> CallBroker::ServePeer(internal::CallsRequest request, CallConnection::Notify notify) {
  Open open = [&](CallConnection& connection) { return OpenForPeer(request, notify, connection); };
  co_await Serve(notify, std::move(open));
}

Async<> CallBroker::Serve(CallConnection::Notify notify, Open open) {
  absl::StatusOr<RequestGate::Pass> pass = gate_->Enter();
  if (!pass.ok()) co_return notify(internal::CALLS_ENDED, ToErrorValue(pass.status()), {});
  CallConnection connection(std::move(notify), *std::move(pass));
  connections_.insert(&connection);
  const absl::Cleanup forget = [&] { connections_.erase(&connection); };
  const absl::Status opened = co_await CatchExceptions(open(connection));
  if (!opened.ok()) {
    connection.End(ToErrorValue(opened));
    connection.Cut();
  }
  AsyncCondition never;
  co_await never.Until([] { return false; });
}

Async<absl::Status> CallBroker::OpenForClient(const internal::ConnectCalls& request,
                                              Descriptors doorbell, CallConnection& connection) {
  if (request.node() != resources_.node().name())
    co_return co_await OpenToPeer(request, connection);
  CO_ASSIGN_OR_RETURN(const ActorPtr actor,
                      resources_.actors().Find(request.name(), request.instance()));
  co_return connection.OpenRings(actor->worker(), std::move(doorbell));
}

// It returns only with a failure, since the stream to the peer is the connection's lease.
Async<absl::Status> CallBroker::OpenToPeer(const internal::ConnectCalls& request,
                                           CallConnection& connection) {
  PeerQuery peer_query(peers_, Reach::kCluster);
  peer_query.SkipSilent();
  CO_ASSIGN_OR_RETURN(const Peer* peer, co_await peer_query.OfNode(request.node()));
  if (peer == nullptr)
    co_return resources_.actors().Find(request.name(), request.instance()).status();

  internal::CallsRequest lease;
  *lease.mutable_actor() = request;
  lease.set_connection(RandomNumber());
  lease.set_secret(BytesOf(RandomBytes()));
  lease.set_uses_tls(peers_.uses_tls());
  rpc::AsyncCall call(peer->connection, rpc::kServeCalls);
  call.writer()->Write(lease);
  AsyncScope monitor;
  while (true) {
    CO_ASSIGN_OR_RETURN(const internal::CallsReport report, co_await call.Read());
    if (report.state() == internal::CALLS_ENDED) {
      connection.End(ErrorFromProto(report.error()));
    } else if (report.state() == internal::CALLS_DRAINING) {
      connection.Drain();
    } else {
      const ConnectionId id = DataConnectionOf(lease);
      CO_ASSIGN_OR_RETURN(DataConnections made,
                          co_await DialNode(resources_, peer->name(), peer->DataAddress(),
                                            std::span(&id, 1), lease.secret()));
      monitor.Spawn(EndAfterHangup(made[id].get(), peer->name(), peers_.timeout(), connection));
      CO_RETURN_IF_ERROR(connection.GiveSocketToCaller(std::move(made[id]), TlsKeyOf(lease)));
    }
  }
}

Async<absl::Status> CallBroker::OpenForPeer(const internal::CallsRequest& request,
                                            const CallConnection::Notify& notify,
                                            CallConnection& connection) {
  CO_ASSIGN_OR_RETURN(const ActorPtr actor,
                      resources_.actors().Find(request.actor().name(), request.actor().instance()));
  if (resources_.data_listener() == nullptr) co_return BadArgument("this node has no data port.");
  const ConnectionId id = DataConnectionOf(request);
  DataListener::Expectation expectation(*resources_.data_listener(), request.connection(),
                                        request.secret(), {id});
  notify(internal::CALLS_CONNECTED, {}, {});
  DataConnections made = co_await expectation.Await();
  co_return connection.GiveSocketToWorker(actor->worker(), std::move(made[id]), TlsKeyOf(request));
}

void CallBroker::Drain() {
  for (CallConnection* connection : connections_) connection->Drain();
}

absl::StatusOr<CallBroker::QueuePtr> CallBroker::SharedQueueOf(const ActorPtr& actor) {
  if (!shared_queues_.contains(actor)) {
    ASSIGN_OR_RETURN(QueuePtr queue, OpenQueue(actor));
    shared_queues_[actor] = std::move(queue);
  }
  return shared_queues_[actor];
}

absl::StatusOr<CallBroker::QueuePtr> CallBroker::OpenQueue(const ActorPtr& actor) {
  if (poller_ == nullptr) {
    ASSIGN_OR_RETURN(poller_, stream::Poller::Create());
    scope_.Spawn(stream::PollOnLoop(poller_));
  }
  client::Signature signature = ExecutionQueue::ForDaemon(
      client::Signature::OfActor(actor->name(), resources_.node().name()));
  ASSIGN_OR_RETURN(std::shared_ptr<client::Feeder> feeder,
                   client::FeedThroughConnection(
                       signature, {.connect = OwnConnector(actor), .poller = poller_}));
  const auto queue =
      std::make_shared<ExecutionQueue>(resources_.threads().NextDataLoop(), std::move(signature));
  queue->Connect(
      [feeder](std::shared_ptr<client::Feeder>& into) { return into = feeder, absl::OkStatus(); },
      [queue](const absl::Status& status) {
        if (!status.ok()) queue->Close(ToErrorValue(status), [] {});
      });
  const Future<bool> finished;
  scope_.Spawn(KeepQueue(actor, queue, finished));
  const auto user = std::shared_ptr<void>(
      nullptr,
      [queue, set = finished.Setter()](void* /*null*/) { queue->Drain({}, [set] { set(true); }); });
  return QueuePtr(user, queue.get());
}

Async<> CallBroker::KeepQueue(ActorPtr actor, QueuePtr queue, Future<bool> finished) {
  const auto listed = queued_actors_.insert(actor);
  AsyncScope watching;
  watching.Spawn(SetOnceEnded(actor, finished));
  co_await finished.Wait();
  const Value& death = actor->worker()->death_error();
  if (IsError(death)) shared_queues_.erase(actor);
  const Future<bool> closed;
  queue->Close(IsError(death) ? death : ToErrorValue(absl::CancelledError("the caller has gone.")),
               [set = closed.Setter()] { set(true); });
  co_await closed.Wait();
  queued_actors_.erase(listed);
  queue_closed_.NotifyAll();
}

ActorPtr CallBroker::LeastBusyReplica(const ActorPtr& first) const {
  auto load = [this](const ActorPtr& replica) {
    const auto queue = shared_queues_.find(replica);
    return std::pair(IsError(replica->worker()->death_error()),
                     queue != shared_queues_.end() ? queue->second->load() : 0);
  };
  ActorPtr best = first;
  for (int index = 1; index < first->placement().replicas(); ++index) {
    const absl::StatusOr<ActorPtr> other =
        resources_.actors().Find(ReplicaName(first->name(), index));
    if (other.ok() && load(*other) < load(best)) best = *other;
  }
  return best;
}

Async<> CallBroker::AwaitClosedQueues() {
  co_await queue_closed_.Until([this] {
    return std::ranges::none_of(queued_actors_, [](const ActorPtr& actor) {
      return IsError(actor->worker()->death_error());
    });
  });
}

}  // namespace daglane::daemon
