#include "daemon/api/service.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/replica_name.h"
#include "core/graph_file/graph_file.h"
#include "daemon/api/cluster_lookup.h"
#include "daemon/api/execute_stream.h"
#include "daemon/api/executor_service.h"
#include "daemon/cluster/peer_upload.h"
#include "daemon/coordinator/planner.h"
#include "scheduler/compile.h"

namespace daglane::daemon {
namespace {

// A graph from a request, and what it takes to say where in its file a mistake is.
struct LoadedGraph {
  std::shared_ptr<const v1::GraphDef> def;
  client::GraphSource source;
};

absl::StatusOr<LoadedGraph> Load(v1::GraphDef def, const std::optional<std::string>& file) {
  client::GraphSource source{.def = std::move(def)};
  client::ResolvePaths({}, source.def);
  if (file) {
    ASSIGN_OR_RETURN(source, client::GraphSource::Load(*file));
  }
  scheduler::AddDefaultActor(source.def);
  auto loaded = std::make_shared<v1::GraphDef>(std::exchange(source.def, {}));
  return LoadedGraph{std::move(loaded), std::move(source)};
}

// It takes the graph out of the request.
template <class Request>
Async<absl::StatusOr<LoadedGraph>> LoadGraph(Registry& registry, Request& request) {
  if (!request.has_graph() && !request.has_graph_file())
    co_return BadArgument("the request needs a `graph` or a `graph_file`.");
  if (request.has_graph()) co_return Load(std::move(*request.mutable_graph()), std::nullopt);
  co_return co_await registry.resources().threads().pool().Run(
      [file = request.graph_file()] { return Load({}, file); });
}

Async<absl::StatusOr<v1::PlanResponse>> Plan(Registry& registry, v1::PlanRequest request,
                                             Reach reach) {
  CO_ASSIGN_OR_RETURN(const LoadedGraph graph, co_await LoadGraph(registry, request));
  PeerQuery peer_query(registry.peers(), reach);
  Async<absl::StatusOr<v1::Plan>> planning =
      request.has_cluster() ? PlanGraph(graph.def, registry.resources(), request.cluster())
                            : PlanGraph(graph.def, registry.resources(), peer_query);
  absl::StatusOr<v1::Plan> plan = co_await planning;
  if (!plan.ok()) co_return graph.source.Locate(plan.status());
  v1::PlanResponse response;
  *response.mutable_plan() = *std::move(plan);
  co_return response;
}

// A graph's versions must all be on the daemon that has its queue.
Async<absl::StatusOr<v1::SubmitResponse>> ReplaceOn(const Peer& holder,
                                                    std::shared_ptr<const v1::GraphDef> def,
                                                    v1::SubmitRequest original,
                                                    const ThreadPool& pool) {
  const auto request = std::make_shared<v1::SubmitRequest>(std::move(original));
  auto copy = [request, def] { return (*request->mutable_graph() = *def), true; };
  co_await pool.Run(std::move(copy));
  PeerUpload upload(request);
  upload.Add(*request->mutable_graph());
  CO_ASSIGN_OR_RETURN(*request->mutable_files(), co_await upload.Send(holder.connection, pool));
  co_return co_await StartOnPeer(holder.connection, rpc::kSubmit, request, pool);
}

Async<absl::StatusOr<v1::SubmitResponse>> Submit(Registry& registry, v1::SubmitRequest request,
                                                 Reach reach) {
  CO_ASSIGN_OR_RETURN(const LoadedGraph loaded, co_await LoadGraph(registry, request));
  if (request.replace() && request.session().empty() &&
      absl::IsNotFound(registry.FindGraph(loaded.def->name()).status())) {
    PeerQuery peer_query(registry.peers(), reach);
    const Peer* holder = co_await peer_query.WithGraph(loaded.def->name());
    if (holder != nullptr) {
      absl::StatusOr<v1::SubmitResponse> response = co_await ReplaceOn(
          *holder, loaded.def, std::move(request), registry.resources().threads().pool());
      if (!response.ok()) co_return loaded.source.Locate(response.status());
      co_return response;
    }
  }
  // A replacement that another daemon has passed on may use any node too.
  const absl::StatusOr<GraphPtr> graph =
      co_await registry.Submit(loaded.def, request, request.replace() ? Reach::kCluster : reach);
  if (!graph.ok()) co_return loaded.source.Locate(graph.status());
  v1::SubmitResponse response;
  response.set_name((*graph)->name());
  response.set_instance((*graph)->instance());
  response.set_version((*graph)->version());
  *response.mutable_plan() = (*graph)->plan();
  *response.mutable_actors() = (*graph)->Describe().actors();
  co_return response;
}

Async<absl::StatusOr<v1::CreateActorResponse>> CreateActor(Registry& registry,
                                                           v1::CreateActorRequest request,
                                                           Reach reach) {
  client::ResolvePaths({}, *request.mutable_actor());
  v1::CreateActorResponse response;
  // Another daemon asks for one replica at a time.
  if (request.actor().replicas() <= 1 || request.actor().has_replica()) {
    CO_ASSIGN_OR_RETURN(*response.mutable_actor(),
                        co_await registry.CreateActor(std::move(request), reach));
    co_return response;
  }
  v1::ActorDef& def = *request.mutable_actor();
  std::vector<client::Target> made;
  for (int index = 0; index < def.replicas(); ++index) {
    def.mutable_replica()->set_index(index);
    if (index != 0) def.set_name(ReplicaName(response.actor().name(), index));
    const absl::StatusOr<v1::ActorInfo> replica = co_await registry.CreateActor(request, reach);
    if (!replica.ok()) {
      co_await ClusterLookup(registry, reach).KillEach(std::move(made));
      co_return replica.status();
    }
    made.push_back(client::Target::Of(*replica));
    if (index == 0) *response.mutable_actor() = *replica;
  }
  co_return response;
}

Async<absl::Status> ReceiveFiles(const NodeResources& resources, ServerCall& call) {
  const ThreadPool& pool = resources.threads().pool();
  std::optional<v1::SendFilesRequest> request = co_await Receive<v1::SendFilesRequest>(call);
  if (!request) co_return BadArgument("the stream ended before the manifest.");
  CO_ASSIGN_OR_RETURN(NodeResources::DeliveryPtr delivery,
                      co_await resources.BeginDelivery(*std::move(request)));
  // Removing the files may take long.
  const absl::Cleanup release = [&] { pool.loop().Post([dropped = std::move(delivery)] {}); };

  v1::SendFilesResponse wanted;
  for (const uint32_t position : delivery->missing()) wanted.add_missing(position);
  call.Write(wanted);
  while (!delivery->complete()) {
    request = co_await Receive<v1::SendFilesRequest>(call);
    if (!request) co_return BadArgument("the stream ended before the last of them.");
    auto add = [delivery, next = *std::move(request)] { return delivery->Add(next.chunk()); };
    CO_RETURN_IF_ERROR(co_await pool.Run(std::move(add)));
  }
  v1::SendFilesResponse stored;
  stored.set_root(delivery->tree()->root());
  call.Write(stored);
  request = co_await Receive<v1::SendFilesRequest>(call);
  co_return request ? BadArgument("more came than was asked for.") : absl::OkStatus();
}

Async<absl::Status> SendFiles(Registry& registry, ServerCall& call) {
  const absl::Status status = co_await ReceiveFiles(registry.resources(), call);
  co_return Within("node " + Quote(registry.name()) + " cannot take the files", status);
}

Async<> ForwardLogs(LogForwarder& echo, ServerCall& call, Future<bool> done) {
  while (true) {
    std::optional<std::string> lines = co_await echo.Pop();
    if (!lines) break;
    v1::OpenSessionResponse response;
    response.set_log(*std::move(lines));
    co_await Send(call, response);
  }
  done.Set(true);
}

Async<absl::Status> OpenSession(Registry& registry, const std::string& attach_socket,
                                ServerCall& call) {
  CO_ASSIGN_OR_RETURN(const SessionPtr session, registry.OpenSession([&call] { call.Cancel(); }));
  absl::Cleanup if_cancelled = [&] { registry.CloseSession(session); };
  v1::OpenSessionResponse greeting;
  greeting.set_session(session->id());
  greeting.set_attach_socket(attach_socket);
  greeting.set_peer_timeout_seconds(
      std::chrono::duration<double>(registry.peers().timeout()).count());
  greeting.set_node(registry.name());

  call.Write(greeting);
  const Future<bool> forwarded;
  AsyncScope forwarding;
  forwarding.Spawn(ForwardLogs(*session->echo(), call, forwarded));

  std::optional<v1::OpenSessionRequest> ignored;
  do {
    ignored = co_await Receive<v1::OpenSessionRequest>(call);
  } while (ignored);
  std::move(if_cancelled).Cancel();
  const Registry::Completion closed = registry.CloseSession(session);
  co_await closed.Wait();
  session->echo()->Close();
  co_await forwarded.Wait();
  co_return absl::OkStatus();
}

// Answers a request with one of ClusterLookup's methods.
template <class Request, class Response>
Async<absl::StatusOr<Response>> LookUp(
    Registry& registry, Async<absl::StatusOr<Response>> (ClusterLookup::*method)(const Request&),
    Request request, Reach reach) {
  ClusterLookup lookup(registry, reach);
  co_return co_await (lookup.*method)(request);
}

}  // namespace

std::vector<RpcHandler> PublicService(ControlDispatcher& dispatcher, Registry& registry,
                                      const std::string& attach_socket) {
  const std::reference_wrapper state = registry;
  auto look_up = [&]<class Request, class Response>(rpc::Method<Request, Response> method,
                                                    auto member) {
    return dispatcher.Unary(method, std::bind_front(LookUp<Request, Response>, state, member));
  };
  auto or_for_executors = [](RpcHandler whole, const RpcHandler& reduced) {
    whole.handle_for_executor = reduced.handle;
    return whole;
  };
  const auto routing = std::make_shared<RoutingContext>(registry, dispatcher.Spawner());
  auto execute = [&](const char* path, auto serve) {
    return RpcHandler{path, std::bind_front(serve, routing, Role::kOwner),
                      std::bind_front(serve, routing, Role::kExecutor)};
  };
  return {
      dispatcher.Unary(rpc::kPlan, std::bind_front(Plan, state)),
      dispatcher.Unary(rpc::kSubmit, std::bind_front(Submit, state)),
      dispatcher.Unary(rpc::kCreateActor, std::bind_front(CreateActor, state)),
      look_up(rpc::kTeardown, &ClusterLookup::Teardown),
      look_up(rpc::kKillActor, &ClusterLookup::KillActor),
      look_up(rpc::kList, &ClusterLookup::List),
      or_for_executors(look_up(rpc::kDescribe, &ClusterLookup::Describe),
                       dispatcher.Unary(rpc::kDescribe, std::bind_front(DescribeSignature, state))),
      look_up(rpc::kGetLogs, &ClusterLookup::GetLogs),
      look_up(rpc::kGetStacks, &ClusterLookup::GetStacks),
      look_up(rpc::kCancelCall, &ClusterLookup::CancelCall),
      look_up(rpc::kTrace, &ClusterLookup::Trace),
      look_up(rpc::kGetCluster, &ClusterLookup::GetCluster),
      dispatcher.Stream(rpc::kSendFiles, std::bind_front(SendFiles, state)),
      or_for_executors(
          dispatcher.Stream(rpc::kOpenSession, std::bind_front(OpenSession, state, attach_socket)),
          dispatcher.Stream(rpc::kOpenSession, std::bind_front(OpenEmptySession, state))),
      // These four do not need the control loop.
      execute(rpc::kExecute.path, ServeExecute),
      execute(rpc::kExecuteStream.path, ServeExecuteStream),
      execute(rpc::kStream.path, ServeStream),
      OpenToExecutors({rpc::kPing.path,
                       [](const ServerCallPtr& call) { call->FinishWith(v1::PingResponse()); }}),
  };
}

}  // namespace daglane::daemon
