#include "daemon/api/cluster_lookup.h"

#include <algorithm>
#include <list>

#include "client/rpc/async_call.h"
#include "core/base/replica_name.h"
#include "core/value/error_value.h"
#include "daemon/api/stats_collector.h"
#include "daemon/base/log.h"

namespace daglane::daemon {
namespace {

using client::Target;
template <class T>
using Result = ClusterLookup::Result<T>;

// Asks them side by side, so that they take only as long as the slowest.
template <class Request, class Response>
Async<std::vector<absl::StatusOr<Response>>> AskEach(std::vector<const Peer*> peers,
                                                     rpc::Method<Request, Response> method,
                                                     const Request& request) {
  std::list<rpc::AsyncCall<Request, Response>> calls;
  for (const Peer* peer : peers) calls.emplace_back(peer->connection, method, request);
  std::vector<absl::StatusOr<Response>> answers;
  answers.reserve(calls.size());
  for (auto& call : calls) answers.push_back(co_await call.Result());
  co_return answers;
}

// A worker answers at once, unless it is stopped or is still starting.
constexpr std::chrono::seconds kUrgentReplyTime(8);

Result<Value> RunUrgently(ActorPtr actor, internal::UrgentCommand command) {
  const WorkerPtr worker = actor->worker();
  const Reply reply = worker->SendUrgent(std::move(command));
  const bool has_answered = co_await reply.Wait(Clock::now() + kUrgentReplyTime);
  if (!has_answered) {
    co_return absl::DeadlineExceededError(absl::StrCat(
        "the worker of actor ", Quote(actor->name()), " does not answer, because it ",
        worker->IsStopped() ? "has been stopped by a signal or a debugger." : "has yet to start."));
  }
  CO_RETURN_IF_ERROR(ToStatus(reply.value()));
  co_return reply.value();
}

template <class Items>
void SortByName(Items& items) {
  std::ranges::stable_sort(items, {}, &Items::value_type::name);
}

}  // namespace

Result<const Peer*> ClusterLookup::HolderOfGraph(const Target& graph) {
  peer_query_.SkipSilent();
  if (graph.node.empty()) co_return co_await peer_query_.WithGraph(graph.name);
  co_return co_await peer_query_.OfNode(graph.node);
}

Result<const Peer*> ClusterLookup::HolderOfActor(const Target& actor) {
  peer_query_.SkipSilent();
  if (actor.node.empty()) co_return co_await peer_query_.WithActor(actor.name);
  co_return co_await peer_query_.OfNode(actor.node);
}

Result<v1::TeardownResponse> ClusterLookup::Teardown(const v1::TeardownRequest& request) {
  const Target target = Target::Of(request);
  const absl::StatusOr<GraphPtr> found = registry_.FindGraph(target.name, target.instance);
  if (!found.ok() &&
      !registry_.IsUnrestored({EntryKey::Kind::kGraph, target.name}, target.instance)) {
    CO_ASSIGN_OR_RETURN(const Peer* holder, co_await HolderOfGraph(target));
    if (holder != nullptr)
      co_return co_await rpc::Call(holder->connection, rpc::kTeardown, request);
    // An instance that has gone needs no more doing.
    if (target.instance == 0) co_return Qualify(found.status());
    co_return v1::TeardownResponse();
  }
  if (!found.ok() && request.kill_actors())
    co_return absl::FailedPreconditionError(
        "graph " + Quote(target.name) +
        " is waiting to be restored, so its actors are not known. Tear it down alone, and kill "
        "those by their names.");
  std::vector<ActorPtr> here;
  std::vector<Target> elsewhere;
  const v1::GraphInfo info = request.kill_actors() ? (*found)->Describe() : v1::GraphInfo();
  for (const v1::ActorInfo& actor : info.actors()) {
    const absl::StatusOr<ActorPtr> local =
        registry_.resources().actors().Find(actor.name(), actor.instance());
    local.ok() ? here.push_back(*local) : elsewhere.push_back(Target::Of(actor));
  }
  const Future<absl::Status> removed = registry_.Remove(target.name, std::move(here));
  co_await KillRemoteActors(std::move(elsewhere));
  co_await removed.Wait();
  CO_RETURN_IF_ERROR(removed.value());
  co_return v1::TeardownResponse();
}

// An actor whose node cannot be reached ends with its owner's session there.
Async<> ClusterLookup::KillRemoteActors(std::vector<Target> actors) {
  std::list<rpc::AsyncCall<v1::KillActorRequest, v1::KillActorResponse>> calls;
  for (const Target& actor : actors) {
    const absl::StatusOr<const Peer*> holder = co_await peer_query_.OfNode(actor.node);
    if (holder.value_or(nullptr) != nullptr)
      calls.emplace_back((*holder)->connection, rpc::kKillActor, actor.In<v1::KillActorRequest>());
  }
  for (auto& call : calls) std::ignore = co_await call.Result();
}

Async<> ClusterLookup::KillEach(std::vector<Target> actors) {
  for (const Target& actor : actors) {
    const auto request = actor.In<v1::KillActorRequest>();
    std::ignore = co_await KillActor(request);
  }
}

// For an actor whose number of replicas is not known, since it is not running.
Async<> ClusterLookup::KillLaterReplicas(std::string name) {
  for (int index = 1;; ++index) {
    const auto request = Target{ReplicaName(name, index)}.In<v1::KillActorRequest>();
    const absl::StatusOr<v1::KillActorResponse> killed = co_await KillActor(request);
    if (!killed.ok()) co_return;
  }
}

Result<v1::KillActorResponse> ClusterLookup::KillActor(const v1::KillActorRequest& request) {
  const Target target = Target::Of(request);
  const absl::StatusOr<ActorPtr> found =
      registry_.resources().actors().Find(target.name, target.instance);
  if (!found.ok() && !request.restart() &&
      registry_.IsUnrestored({EntryKey::Kind::kActor, target.name}, target.instance)) {
    const Future<absl::Status> removed = registry_.Remove({}, {}, target.name);
    co_await removed.Wait();
    CO_RETURN_IF_ERROR(removed.value());
    if (target.instance == 0)
      co_await ClusterLookup(registry_, Reach::kCluster).KillLaterReplicas(target.name);
  } else if (!found.ok()) {
    CO_ASSIGN_OR_RETURN(const Peer* holder, co_await HolderOfActor(target));
    if (holder != nullptr)
      co_return co_await rpc::Call(holder->connection, rpc::kKillActor, request);
    if (target.instance == 0) co_return Qualify(found.status());
  } else if (request.restart()) {
    co_await (*found)->Crash();
  } else {
    Log(LogLevel::kInfo, "actor killed", {{"actor", target.name}});
    const Future<absl::Status> removed = registry_.Remove({}, {*found});
    // A name alone stands for all of the actor's replicas, wherever they are.
    std::vector<Target> others;
    for (int index = 1; target.instance == 0 && index < (*found)->placement().replicas(); ++index)
      others.push_back({ReplicaName(target.name, index)});
    if (!others.empty())
      co_await ClusterLookup(registry_, Reach::kCluster).KillEach(std::move(others));
    co_await removed.Wait();
    CO_RETURN_IF_ERROR(removed.value());
  }
  co_return v1::KillActorResponse();
}

Result<v1::GetStacksResponse> ClusterLookup::GetStacks(const v1::GetStacksRequest& request) {
  const Target target{request.name()};
  const absl::StatusOr<ActorPtr> found = registry_.resources().actors().Find(target.name);
  if (!found.ok()) {
    CO_ASSIGN_OR_RETURN(const Peer* holder, co_await HolderOfActor(target));
    if (holder == nullptr) co_return Qualify(found.status());
    co_return co_await rpc::Call(holder->connection, rpc::kGetStacks, request);
  }
  internal::UrgentCommand command;
  command.set_report_stacks(true);
  CO_ASSIGN_OR_RETURN(const Value text, co_await RunUrgently(*found, command));
  v1::GetStacksResponse response;
  response.set_text(ToUtf8(text.AsBytes()));
  co_return response;
}

Result<v1::CancelCallResponse> ClusterLookup::CancelCall(const v1::CancelCallRequest& request) {
  const Target target = Target::Of(request);
  const absl::StatusOr<ActorPtr> found =
      registry_.resources().actors().Find(target.name, target.instance);
  if (found.ok()) {
    internal::UrgentCommand command;
    command.mutable_cancel()->set_source(request.source());
    command.mutable_cancel()->set_number(request.number());
    // A worker that is late still gets the command, and one that has died runs no call.
    std::ignore = co_await RunUrgently(*found, command);
  } else {
    CO_ASSIGN_OR_RETURN(const Peer* holder, co_await HolderOfActor(target));
    if (holder != nullptr)
      co_return co_await rpc::Call(holder->connection, rpc::kCancelCall, request);
  }
  co_return v1::CancelCallResponse();
}

Result<v1::TraceResponse> ClusterLookup::Trace(const v1::TraceRequest& request) {
  const Target target = Target::Of(request);
  const absl::StatusOr<GraphPtr> found = registry_.FindGraph(target.name, target.instance);
  if (found.ok() && (*found)->version() != request.version())
    co_return absl::CancelledError("graph " + Quote(target.name) + " was replaced.");
  if (found.ok()) co_return co_await TraceGraph(*found, request.tracer(), request.stop());
  CO_ASSIGN_OR_RETURN(const Peer* holder, co_await HolderOfGraph(target));
  if (holder == nullptr) co_return Qualify(found.status());
  co_return co_await rpc::Call(holder->connection, rpc::kTrace, request);
}

Result<v1::ListResponse> ClusterLookup::List(const v1::ListRequest& request) {
  v1::ListResponse all;
  co_await peer_query_.Complete();
  const auto answers = co_await AskEach(peer_query_.Reached(), rpc::kList, request);
  for (const absl::StatusOr<v1::ListResponse>& listed : answers)
    listed.ok() ? all.MergeFrom(*listed) : all.add_warnings(ToUtf8(listed.status().message()));
  for (const v1::Node& node : peer_query_.Nodes()) {
    if (!node.why_unreachable().empty()) all.add_warnings(node.why_unreachable());
  }
  if (request.stats()) {
    std::vector<v1::GraphInfo> graphs = co_await ObserveGraphs(registry_.graphs().All());
    for (v1::GraphInfo& graph : graphs) *all.add_graphs() = WithDraining(std::move(graph));
    *all.add_nodes() = ObserveNode(registry_);
  } else {
    for (const GraphPtr& graph : registry_.graphs().All())
      *all.add_graphs() = WithDraining(graph->Describe());
  }
  for (const ActorPtr& actor : registry_.resources().actors().All())
    *all.add_actors() = actor->Describe();
  all.MergeFrom(registry_.ListUnrestored());
  SortByName(*all.mutable_nodes());
  SortByName(*all.mutable_graphs());
  SortByName(*all.mutable_actors());
  co_return all;
}

Result<v1::DescribeResponse> ClusterLookup::Describe(const v1::DescribeRequest& request) {
  v1::DescribeResponse response;
  if (const absl::StatusOr<GraphPtr> graph = registry_.FindGraph(request.name()); graph.ok()) {
    const std::vector just_this = {*graph};
    std::vector<v1::GraphInfo> observed = co_await ObserveGraphs(just_this);
    *response.mutable_graph() = WithDraining(std::move(observed[0]));
    *response.mutable_plan() = (*graph)->plan();
    co_return response;
  }
  if (const auto actor = registry_.resources().actors().Find(request.name()); actor.ok()) {
    *response.mutable_actor() = (*actor)->Describe();
    co_return response;
  }
  const v1::ListResponse unrestored = registry_.ListUnrestored();
  for (const v1::ActorInfo& actor : unrestored.actors()) {
    if (actor.name() == request.name()) *response.mutable_actor() = actor;
  }
  for (const v1::GraphInfo& graph : unrestored.graphs()) {
    if (graph.name() == request.name()) *response.mutable_graph() = graph;
  }
  if (response.has_actor() || response.has_graph()) co_return response;
  const Peer* holder = co_await peer_query_.WithName(request.name());
  if (holder == nullptr) co_return NothingCalled(request.name());
  co_return co_await rpc::Call(holder->connection, rpc::kDescribe, request);
}

v1::GraphInfo ClusterLookup::WithDraining(v1::GraphInfo graph) const {
  graph.set_draining_versions(static_cast<int>(registry_.graphs().NumDraining(graph.name())));
  return graph;
}

Result<v1::GetLogsResponse> ClusterLookup::GetLogs(const v1::GetLogsRequest& request) {
  v1::DescribeRequest question;
  question.set_name(request.name());
  const absl::StatusOr<v1::DescribeResponse> found = co_await Describe(question);
  if (found.ok() && found->has_graph() && found->has_plan())
    co_return co_await LogsOf(found->graph(), request);
  if (!found.ok() && !absl::IsNotFound(found.status())) co_return found.status();
  // What has ended may have left logs on any node.
  std::vector<const Peer*> peers = peer_query_.Reached();
  if (found.ok() && found->has_actor())
    std::erase_if(peers, [&](const Peer* peer) { return peer->name() != found->actor().node(); });
  v1::GetLogsResponse response;
  if (!found.ok() || found->has_graph() || peers.empty()) AddLocalLogs(request, response);
  const auto answers = co_await AskEach(peers, rpc::kGetLogs, request);
  for (const absl::StatusOr<v1::GetLogsResponse>& answer : answers) {
    if (answer.ok()) response.MergeFrom(*answer);
  }
  if (response.logs().empty() && !found.ok()) co_return NothingCalled(request.name());
  co_return response;
}

Async<v1::GetLogsResponse> ClusterLookup::LogsOf(const v1::GraphInfo& graph,
                                                 v1::GetLogsRequest request) {
  v1::GetLogsResponse response;
  for (const v1::ActorInfo& actor : graph.actors()) {
    request.set_name(actor.name());
    if (actor.node() == registry_.name()) AddLocalLogs(request, response);
    const absl::StatusOr<const Peer*> holder = co_await peer_query_.OfNode(actor.node());
    if (holder.value_or(nullptr) == nullptr) continue;

    const absl::StatusOr<v1::GetLogsResponse> answer =
        co_await rpc::Call((*holder)->connection, rpc::kGetLogs, request);
    if (answer.ok()) response.MergeFrom(*answer);
  }
  co_return response;
}

void ClusterLookup::AddLocalLogs(const v1::GetLogsRequest& request,
                                 v1::GetLogsResponse& response) const {
  for (const auto& log : registry_.resources().actors().Logs(request.name()))
    *response.add_logs() = log->Read(request);
}

Result<v1::GetClusterResponse> ClusterLookup::GetCluster(const v1::GetClusterRequest& /*request*/) {
  v1::GetClusterResponse response;
  v1::Cluster& cluster = *response.mutable_cluster();
  *cluster.add_nodes() = registry_.resources().node();
  co_await peer_query_.Complete();
  for (v1::Node& node : peer_query_.Nodes()) *cluster.add_nodes() = std::move(node);
  co_return response;
}

absl::Status ClusterLookup::NothingCalled(std::string_view name) const {
  std::vector<std::string> names;
  auto add = [&](const internal::Inventory& inventory) {
    for (const auto& [graph, max_inflight] : inventory.graphs()) names.push_back(graph);
    for (const v1::Placement& actor : inventory.actors()) names.push_back(actor.name());
  };
  add(registry_.TakeInventory());
  for (const Peer* peer : peer_query_.Reached()) add(peer->inventory);
  return Qualify(absl::NotFoundError(absl::StrCat("there is no graph or actor called ", Quote(name),
                                                  ".", Suggest(name, names, std::identity()))));
}

}  // namespace daglane::daemon
