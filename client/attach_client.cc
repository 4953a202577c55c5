#include "client/attach_client.h"

#include <cmath>
#include <future>
#include <ranges>

#include "client/rpc/async_call.h"
#include "client/rpc/attach_socket.h"
#include "client/rpc/reconnect_advice.h"
#include "core/base/cancellation.h"
#include "core/value/error_value.h"

namespace daglane::client {

namespace {

// A thread that waits for a request starts its steps. This does so meanwhile, more slowly.
Async<> KeepStepping(std::weak_ptr<Feeder> weak) {
  constexpr std::chrono::milliseconds kWhileBusy(2);
  constexpr std::chrono::milliseconds kWhileIdle(50);
  auto is_idle = [&weak] {
    const std::shared_ptr<Feeder> feeder = weak.lock();
    return feeder == nullptr || feeder->Drain({}, kAtOnce);
  };
  while (!weak.expired()) co_await Sleep(is_idle() ? kWhileIdle : kWhileBusy);
}

}  // namespace

struct AttachClient::Graph {
  using Result = absl::StatusOr<std::shared_ptr<Feeder>>;

  // Answers the thread that waits in Attach, if it still does.
  void Answer(Result result) {
    if (caller) std::exchange(caller, std::nullopt)->set_value(std::move(result));
    unclaimed.reset();
  }

  void End(const Value& error) {
    has_ended = true;
    drain.Cancel();
    stepping.Cancel();
    suspending.Cancel();
    if (const std::shared_ptr<Feeder> open = feeder.lock()) open->Close(error);
    Answer(ToStatus(error));
  }

  // The error for a daemon that has died or stopped answering.
  Value Lost(std::string_view what_it_did, std::string_view consequence) const {
    return PackError(
        {.code = ErrorCode::kUnavailable,
         .message = absl::StrCat("the daemon of node ", Quote(target.node), what_it_did,
                                 Signature::Of(*plan).subject, consequence),
         .node = target.node});
  }
  void EndWithDaemon() {
    End(Lost(" has died, and ", absl::StrCat(" with it.", kReconnectAdvice)));
  }

  bool NeedsPings() const { return !has_ended && SpansNodes(*plan); }

  Target target;
  std::shared_ptr<const v1::Plan> plan;
  ChannelBackendOptions options;
  std::optional<std::promise<Result>> caller;
  // The graph's handle owns the feeder, and until there is a handle, `unclaimed` does.
  std::weak_ptr<Feeder> feeder;
  std::shared_ptr<Feeder> unclaimed;
  bool has_ended = false;
  AsyncScope drain;
  AsyncScope stepping;
  AsyncScope suspending;
};

absl::StatusOr<std::unique_ptr<AttachClient>> AttachClient::Connect(
    const EventLoop& loop, const DaemonStub& rpc, const v1::OpenSessionResponse& greeting) {
  if (!greeting.attach_socket().starts_with(AttachSocketPrefix()))
    return absl::UnimplementedError("the daemon is of another release");
  ASSIGN_OR_RETURN(ControlSocket socket, ControlSocket::Connect(greeting.attach_socket()));
  RETURN_IF_ERROR(socket.TrustedPeer().status());
  internal::Attach request;
  request.set_session(greeting.session());
  RETURN_IF_ERROR(socket.Send(request.SerializeAsString()));
  while (!AwaitReadable(socket.fd(), kCancelCheck)) {
    if (CancellationScope::IsCancelled()) return CallCancelled();
  }
  ASSIGN_OR_RETURN(const Frame answer, socket.Receive());
  RETURN_IF_ERROR(ToStatus(answer.value));

  const std::chrono::milliseconds peer_timeout(std::lround(greeting.peer_timeout_seconds() * 1000));
  ASSIGN_OR_RETURN(std::shared_ptr<stream::Poller> poller, stream::Poller::Create());
  std::unique_ptr<AttachClient> client(
      new AttachClient(loop, rpc.connection(), peer_timeout, std::move(poller)));
  loop.Post([self = client.get(), socket = std::move(socket)]() mutable {
    self->connector_.Start(self->socket_.emplace(std::move(socket)));
    self->scope_.Spawn(self->FollowUpdates());
    self->scope_.Spawn(self->PingWhileGraphsSpanNodes());
  });
  return client;
}

AttachClient::AttachClient(EventLoop loop, Connection connection,
                           std::chrono::milliseconds peer_timeout,
                           std::shared_ptr<stream::Poller> poller)
    : loop_(std::move(loop)),
      connection_(std::move(connection)),
      ping_interval_(peer_timeout * 3 / 10),
      connector_(loop_, std::move(poller)) {}

AttachClient::~AttachClient() = default;

absl::StatusOr<std::shared_ptr<Feeder>> AttachClient::Attach(const Target& graph,
                                                             std::shared_ptr<const v1::Plan> plan,
                                                             ChannelBackendOptions options) {
  auto added = std::make_unique<Graph>(graph, std::move(plan), std::move(options));
  std::future<Graph::Result> result = added->caller.emplace().get_future();
  loop_.Post([this, added = std::move(added)]() mutable {
    if (daemon_has_gone_) return added->EndWithDaemon();
    AskForWiring(added->target);
    const uint32_t instance = added->target.instance;
    graphs_[instance] = std::move(added);
    graph_added_.NotifyAll();
  });
  while (result.wait_for(kCancelCheck) != std::future_status::ready) {
    if (CancellationScope::IsCancelled()) return CallCancelled();
  }
  return result.get();
}

void AttachClient::Detach(const Target& graph) {
  loop_.Post([this, instance = graph.instance] { graphs_.erase(instance); });
}

void AttachClient::Send(const Target& graph, internal::FeederMessage message) {
  message.set_graph(graph.name);
  message.set_instance(graph.instance);
  internal::ClientMessage sent;
  *sent.mutable_feeder() = std::move(message);
  socket_->Send(OutgoingFrame(sent.SerializeAsString()));
}

void AttachClient::AskForWiring(const Target& graph) {
  internal::FeederMessage message;
  message.set_wants_wiring(true);
  Send(graph, std::move(message));
}

void AttachClient::ReportDrained(const Target& graph) {
  internal::FeederMessage message;
  message.set_drained(true);
  Send(graph, std::move(message));
}

Async<> AttachClient::FollowUpdates() {
  while (true) {
    absl::StatusOr<Frame> frame = co_await socket_->Receive();
    internal::DaemonMessage message;
    if (!frame.ok() || !message.ParseFromString(frame->message)) break;
    if (message.has_calls()) {
      connector_.OnNews(message.connection(), message.calls(), *std::move(frame));
      continue;
    }
    const internal::GraphUpdate& update = message.graph();
    const auto found = graphs_.find(update.instance());
    if (found == graphs_.end()) continue;
    Graph& graph = *found->second;
    if (!graph.has_ended) HandleUpdate(graph, update, *std::move(frame));
    // The daemon does not know of an end that came about in this process.
    if (graph.has_ended && update.draining()) ReportDrained(graph.target);
  }
  daemon_has_gone_ = true;
  connector_.OnDaemonGone(ToErrorValue(connection_.StreamEnded(absl::OkStatus())));
  for (const std::unique_ptr<Graph>& graph : std::views::values(graphs_)) graph->EndWithDaemon();
}

void AttachClient::HandleUpdate(Graph& graph, const internal::GraphUpdate& update, Frame frame) {
  const std::shared_ptr<Feeder> feeder = graph.feeder.lock();
  if (update.has_wiring()) {
    const Value failure =
        CatchErrors([&] { return ToErrorValue(OpenChannels(graph, update, std::move(frame))); });
    if (IsError(failure)) return graph.End(failure);
    if (graph.plan->communicators().empty()) graph.Answer(graph.unclaimed);
  } else if (update.joined()) {
    graph.Answer(graph.unclaimed);
  } else if (update.suspend_when_idle()) {
    graph.suspending.Spawn(SuspendWhenIdle(graph));
  } else if (update.has_lost()) {
    graph.suspending.Cancel();
    if (feeder != nullptr) feeder->LoseReplica(Replica::From(update.lost()), frame.value);
  } else if (update.ended() || graph.caller || feeder == nullptr) {
    graph.End(frame.value);
  } else if (update.restarting()) {
    feeder->Suspend(frame.value);
    AskForWiring(graph.target);
  } else {
    graph.drain.Spawn(Drain(graph, frame.value));
  }
}

absl::Status AttachClient::OpenChannels(Graph& graph, const internal::GraphUpdate& update,
                                        Frame frame) {
  RETURN_IF_ERROR(ToStatus(frame.value));
  graph.options.source.deployment = update.deployment();
  graph.options.relay = [this, target = graph.target](const internal::Limit& limit) {
    internal::FeederMessage message;
    *message.mutable_limit() = limit;
    loop_.Post([this, target, message] { Send(target, message); });
  };
  std::shared_ptr<Feeder> feeder = graph.feeder.lock();
  RETURN_IF_ERROR(FeedThroughChannels(Signature::Of(*graph.plan), *graph.plan, update.wiring(),
                                      std::move(frame.fds), graph.options, feeder));
  if (graph.plan->has_steps() && graph.feeder.expired()) graph.stepping.Spawn(KeepStepping(feeder));
  graph.feeder = feeder;
  if (graph.caller) graph.unclaimed = feeder;
  return absl::OkStatus();
}

Async<> AttachClient::Drain(Graph& graph, Value refusal) {
  auto is_drained = [&] {
    const std::shared_ptr<Feeder> feeder = graph.feeder.lock();
    return feeder == nullptr || feeder->Drain(refusal, kAtOnce);
  };
  while (!is_drained()) co_await Sleep(kIdleCheck);
  ReportDrained(graph.target);
}

Async<> AttachClient::SuspendWhenIdle(Graph& graph) {
  auto has_suspended = [&] {
    const std::shared_ptr<Feeder> feeder = graph.feeder.lock();
    return feeder == nullptr || feeder->TrySuspend();
  };
  while (!has_suspended()) co_await Sleep(kIdleCheck);
  internal::FeederMessage message;
  message.set_suspended(true);
  Send(graph.target, std::move(message));
}

// If the daemon freezes, its peers end their parts of its graphs, and it cannot say so.
Async<> AttachClient::PingWhileGraphsSpanNodes() {
  const auto graphs = std::views::values(graphs_);
  const v1::PingRequest ping;
  // It takes two missed pings, since one may mean only that this process was paused.
  for (int misses = 0;;) {
    co_await graph_added_.Until([&] { return std::ranges::any_of(graphs, &Graph::NeedsPings); });
    if (misses == 0) co_await Sleep(ping_interval_);
    const absl::StatusOr<v1::PingResponse> answer =
        co_await rpc::Call(connection_, rpc::kPing, ping, ping_interval_);
    misses = answer.ok() ? 0 : misses + 1;
    if (misses < 2) continue;
    misses = 0;
    for (const std::unique_ptr<Graph>& graph : graphs) {
      if (graph->NeedsPings()) graph->End(graph->Lost(" has stopped answering, which ends ", "."));
    }
  }
}

}  // namespace daglane::client
