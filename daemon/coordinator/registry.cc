#include "daemon/coordinator/registry.h"

#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "core/value/error_value.h"
#include "daemon/base/log.h"
#include "daemon/base/memory_trimmer.h"
#include "daemon/cluster/peer_upload.h"
#include "daemon/coordinator/planner.h"

namespace daglane::daemon {
namespace {

// "Net" for "model.py:outer.Net".
std::string ClassName(const v1::ActorDef& def) {
  const std::string code = def.cpp() + def.python();
  return code.empty() ? "actor" : code.substr(code.find_last_of(".:") + 1, 100);
}

absl::Status NameTaken(std::string_view graph) {
  return absl::AlreadyExistsError(absl::StrCat("there is already a graph called ", Quote(graph),
                                               ". Tear it down, or choose another name."));
}

// No lock spans the cluster, so two daemons may give away the same GPU. The node that has it
// refuses the later, which then plans again.
template <class Result>
Async<absl::StatusOr<Result>> UntilUncontested(
    std::function<Async<absl::StatusOr<Result>>()> attempt) {
  constexpr uint32_t kMostTries = 64;
  for (uint32_t tries = 1;; ++tries) {
    absl::StatusOr<Result> result = co_await attempt();
    if (!absl::IsOutOfRange(result.status())) co_return result;
    if (tries == kMostTries) co_return absl::ResourceExhaustedError(result.status().message());
    co_await Sleep(std::chrono::milliseconds(RandomNumber() % (4 * tries)));
  }
}

// The constructor's arguments may be large, so they are copied on the pool.
Async<absl::StatusOr<v1::ActorInfo>> CreateActorOn(
    const Peer& peer, std::shared_ptr<const v1::CreateActorRequest> original, SessionPtr session,
    const ThreadPool& pool) {
  auto copy = [original] { return std::make_shared<v1::CreateActorRequest>(*original); };
  const auto request = co_await pool.Run(std::move(copy));
  request->mutable_actor()->set_node(peer.name());
  PeerUpload upload(request);
  upload.Add(*request->mutable_actor());
  CO_ASSIGN_OR_RETURN(*request->mutable_files(), co_await upload.Send(peer.connection, pool));
  if (session != nullptr) {
    CO_ASSIGN_OR_RETURN(*request->mutable_session(), co_await session->ProxyOn(peer));
  }
  rpc::AsyncCall call(peer.connection, rpc::kCreateActor, rpc::TimeLimit(rpc::kStartLimit));
  pool.loop().Post([request, writer = call.writer()] {
    writer->Write(*request);
    writer->WritesDone();
  });
  CO_ASSIGN_OR_RETURN(const v1::CreateActorResponse response, co_await call.Result());
  co_return response.actor();
}

Async<> JoinSession(SessionPtr session, Registry::Completion disposed, Registry::Completion done) {
  co_await disposed.Wait();
  co_await session->Join();
  done.Set(true);
}

}  // namespace

internal::Inventory Registry::TakeInventory() const {
  internal::Inventory inventory;
  *inventory.mutable_node() = resources_.node();
  inventory.set_daemon(peers_.own_id());
  if (const DataListener* port = resources_.data_listener()) inventory.set_data_port(port->port());
  for (v1::Placement& resident : resources_.actors().Residents())
    *inventory.add_actors() = std::move(resident);
  for (const auto& [name, graph] : graphs_)
    (*inventory.mutable_graphs())[name] = graph->plan().options().max_inflight();
  return inventory;
}

absl::StatusOr<SessionPtr> Registry::OpenSession(std::function<void()> interrupt) {
  RETURN_IF_ERROR(gate_->CheckOpen());
  auto session = std::make_shared<Session>();
  sessions_[session->id()] = {session, std::move(interrupt)};
  return session;
}

void Registry::InterruptSession(std::string_view id) {
  if (const auto found = sessions_.find(id); found != sessions_.end()) found->second.interrupt();
}

absl::StatusOr<SessionPtr> Registry::FindSession(std::string_view id) const {
  RETURN_IF_ERROR(gate_->CheckOpen());
  if (id.empty()) return nullptr;
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return Session::Ended();
  return found->second.session;
}

Registry::Completion Registry::CloseSession(const SessionPtr& session) {
  sessions_.erase(session->id());
  std::vector<GraphPtr> graphs = Graphs();
  std::erase_if(graphs, [&](const GraphPtr& graph) { return graph->session() != session; });
  Completion done;
  disposals_.Spawn(JoinSession(
      session, Dispose(std::move(graphs), ", because its client has gone", session->Close()),
      done));
  return done;
}

Async<absl::StatusOr<GraphPtr>> Registry::Submit(std::shared_ptr<const v1::GraphDef> def,
                                                 const v1::SubmitRequest& request, Reach reach) {
  if (request.session().empty() && def->name().empty())
    co_return BadGraph("name", "a graph needs a name to be published.");
  if (request.session().empty() && request.attach())
    co_return BadArgument("the daemon feeds a published graph, so nobody can attach to it.");
  co_return co_await UntilUncontested<GraphPtr>([&] { return TrySubmit(def, request, reach); });
}

Async<absl::StatusOr<GraphPtr>> Registry::TrySubmit(std::shared_ptr<const v1::GraphDef> def,
                                                    const v1::SubmitRequest& request, Reach reach) {
  PeerQuery peer_query(peers_, reach);
  CO_ASSIGN_OR_RETURN(v1::Plan plan, co_await PlanGraph(def, resources_, peer_query));
  const bool is_published = request.session().empty();
  if (is_published) {
    const Peer* holder = co_await peer_query.WithGraph(def->name());
    if (holder != nullptr) co_return NameTaken(def->name());
  }
  const std::string name =
      is_published ? def->name() : MakeName(def->name().empty() ? "graph" : def->name());
  CO_ASSIGN_OR_RETURN(SessionPtr session, FindSession(request.session()));
  if (graphs_.contains(name)) co_return NameTaken(name);

  Log(LogLevel::kInfo, "graph submitted", {{"graph", name}, {"actors", plan.actors_size()}});
  const auto graph = std::make_shared<GraphController>(
      GraphController::Identity{RandomNumber(), name, std::move(session),
                                request.attach() ? nullptr : submission_order_},
      std::move(plan), resources_);
  graphs_[name] = graph;
  const std::vector just_this = {graph};
  absl::Cleanup if_cancelled = [&] { Dispose(just_this, ", because its caller gave up"); };
  const absl::Status started = co_await graph->Start(def, request.files(), peer_query);
  std::move(if_cancelled).Cancel();
  if (!started.ok()) {
    const Completion disposed = Dispose(just_this, ", because it did not start");
    co_await disposed.Wait();
    co_return started;
  }
  if (const auto queue = graph->queue(); queue.ok())
    gate_->AddQueue(name, graph->instance(), *queue);
  co_return graph;
}

absl::StatusOr<GraphPtr> Registry::FindGraph(std::string_view name, uint32_t instance) const {
  const auto found = graphs_.find(name);
  if (found != graphs_.end() && (instance == 0 || instance == found->second->instance()))
    return found->second;
  if (instance != 0) return absl::CancelledError("graph " + Quote(name) + " was torn down.");
  return absl::NotFoundError(
      absl::StrCat("there is no graph called ", Quote(name), ".",
                   Suggest(name, std::views::keys(graphs_), std::identity())));
}

std::vector<GraphPtr> Registry::Graphs() const {
  const auto graphs = std::views::values(graphs_);
  return {graphs.begin(), graphs.end()};
}

Registry::Completion Registry::Dispose(std::vector<GraphPtr> graphs, std::string_view why,
                                       std::vector<ActorPtr> actors) {
  for (const GraphPtr& graph : graphs) graph->TearDown(why);
  resources_.actors().Stop(actors);
  Completion done;
  disposals_.Spawn(FinishDisposal(std::move(graphs), std::move(actors), done));
  return done;
}

Async<> Registry::FinishDisposal(std::vector<GraphPtr> graphs, std::vector<ActorPtr> actors,
                                 Completion done) {
  co_await resources_.actors().AwaitRemoved(std::move(actors));
  for (const GraphPtr& graph : graphs) {
    co_await graph->Join();
    const auto found = graphs_.find(graph->name());
    if (found == graphs_.end() || found->second != graph) continue;
    Log(LogLevel::kInfo, "graph torn down",
        {{"graph", graph->name()}, {"cause", graph->Describe().failure()}});
    gate_->RemoveQueue(graph->name());
    graphs_.erase(found);
  }
  co_await calls_.AwaitClosedQueues();
  ScheduleMemoryTrim();
  done.Set(true);
}

Async<absl::StatusOr<v1::ActorInfo>> Registry::CreateActor(v1::CreateActorRequest request,
                                                           Reach reach) {
  CO_ASSIGN_OR_RETURN(const SessionPtr session, FindSession(request.session()));
  const bool is_named = !request.actor().name().empty();
  if (!is_named) request.mutable_actor()->set_name(MakeName(ClassName(request.actor())));
  const ActorRequest shared = std::make_shared<v1::CreateActorRequest>(std::move(request));
  co_return co_await UntilUncontested<v1::ActorInfo>(
      [&] { return TryCreateActor(shared, is_named, session, reach); });
}

Async<absl::StatusOr<v1::ActorInfo>> Registry::TryCreateActor(ActorRequest request, bool is_named,
                                                              SessionPtr session, Reach reach) {
  const std::shared_ptr<const v1::ActorDef> def(request, &request->actor());
  PeerQuery peer_query(peers_, reach);
  CO_ASSIGN_OR_RETURN(const v1::Placement placement,
                      co_await PlaceActor(def, resources_, peer_query));
  CO_ASSIGN_OR_RETURN(const Peer* peer, co_await peer_query.OfNode(placement.node()));
  if (is_named) {
    const Peer* holder = co_await peer_query.WithActor(def->name());
    if (holder != nullptr || (peer != nullptr && resources_.actors().Find(def->name()).ok()))
      co_return absl::AlreadyExistsError("there is already an actor called " + Quote(def->name()) +
                                         ".");
  }
  if (peer == nullptr) co_return co_await StartActor(request, placement, session);
  co_return co_await CreateActorOn(*peer, request, session, resources_.threads().pool());
}

Async<absl::StatusOr<v1::ActorInfo>> Registry::StartActor(ActorRequest request,
                                                          v1::Placement placement,
                                                          SessionPtr session) {
  CO_ASSIGN_OR_RETURN(TreePtr files, co_await resources_.FindFiles(request->files()));
  std::vector<SupervisedActor::Options> options = {{{request, &request->actor()},
                                                    std::move(placement),
                                                    session ? session->echo() : nullptr,
                                                    std::move(files)}};
  ActorTable& table = resources_.actors();
  std::vector<ActorPtr> admitted;
  CO_RETURN_IF_ERROR(co_await table.Admit(std::move(options), admitted));
  const ActorPtr& actor = admitted[0];
  absl::Cleanup stop = [&] { table.Stop(admitted); };
  if (session != nullptr && !session->Own(actor)) co_return Session::Ended();
  absl::Status status = co_await actor->Launch();
  if (status.ok() && !request->no_wait()) {
    const Reply constructed = actor->worker()->constructed();
    co_await constructed.Wait();
    status = ToStatus(constructed.value());
  }
  if (!status.ok()) {
    std::move(stop).Invoke();
    co_await table.AwaitRemoved(admitted);
    co_return status;
  }
  std::move(stop).Cancel();
  Log(LogLevel::kInfo, "actor created",
      {{"actor", actor->name()}, {"pid", actor->worker()->pid()}});
  co_return actor->Describe();
}

std::string Registry::MakeName(std::string_view stem) {
  return absl::StrCat(stem, "@", ++names_made_,
                      peers_.alone() ? "" : "-" + peers_.own_id().substr(0, 8));
}

void Registry::Drain() {
  gate_->Close();
  calls_.Drain();
  resources_.Drain();
}

Registry::Completion Registry::Shutdown() {
  gate_->Close();
  return Dispose(Graphs(), ", because its daemon is stopping", resources_.Shutdown());
}

}  // namespace daglane::daemon
