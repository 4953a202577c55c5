#include "daemon/coordinator/registry.h"

#include <ranges>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "client/rpc/file_upload.h"
#include "core/base/status.h"
#include "core/base/text.h"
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
template <class Attempt>
auto UntilUncontested(const Attempt& attempt) -> decltype(attempt()) {
  constexpr uint32_t kMostTries = 64;
  for (uint32_t tries = 1;; ++tries) {
    auto result = attempt();
    if (!absl::IsOutOfRange(result.status())) return result;
    if (tries == kMostTries) return absl::ResourceExhaustedError(result.status().message());
    std::this_thread::sleep_for(std::chrono::milliseconds(RandomNumber() % (4 * tries)));
  }
}

absl::StatusOr<v1::ActorInfo> CreateActorOn(const Peer& peer, v1::CreateActorRequest request,
                                            const SessionPtr& session, const Cancelled& cancelled) {
  request.mutable_actor()->set_node(peer.name());
  client::FileUpload upload;
  upload.Add(*request.mutable_actor());
  ASSIGN_OR_RETURN(*request.mutable_files(), upload.Send(peer.rpc(), cancelled));
  if (session != nullptr) {
    ASSIGN_OR_RETURN(*request.mutable_session(), session->ProxyOn(peer));
  }
  return peer.rpc().CreateActor(request, cancelled);
}

}  // namespace

internal::Inventory Registry::TakeInventory() const {
  internal::Inventory inventory;
  *inventory.mutable_node() = resources_.node();
  inventory.set_daemon(peers_.own_id());
  if (const DataListener* port = resources_.data_listener()) inventory.set_data_port(port->port());
  for (v1::Placement& resident : resources_.actors().Residents())
    *inventory.add_actors() = std::move(resident);
  for (const GraphPtr& graph : Graphs()) inventory.add_graphs(graph->name());
  return inventory;
}

absl::StatusOr<SessionPtr> Registry::OpenSession(std::function<void()> interrupt) {
  auto session = std::make_shared<Session>();
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(Owner("").status());
  sessions_[session->id()] = {session, std::move(interrupt)};
  return session;
}

void Registry::InterruptSession(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = sessions_.find(id); found != sessions_.end()) found->second.interrupt();
}

absl::StatusOr<SessionPtr> Registry::FindSession(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  return Owner(id);
}

absl::StatusOr<SessionPtr> Registry::Owner(std::string_view id) const {
  if (stopping_)
    return absl::UnavailableError("the daemon of node " + Quote(name()) + " is stopping.");
  if (id.empty()) return nullptr;
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return Session::Ended();
  return found->second.session;
}

void Registry::CloseSession(const SessionPtr& session) {
  {
    const std::scoped_lock lock(mutex_);
    sessions_.erase(session->id());
  }
  std::vector<GraphPtr> graphs = Graphs();
  std::erase_if(graphs, [&](const GraphPtr& graph) { return graph->session() != session; });
  constexpr std::string_view kWhy = ", because its client has gone";
  for (const GraphPtr& graph : graphs) graph->TearDown(kWhy);
  Dispose(graphs, kWhy, session->Close());
  session->Join();
}

absl::StatusOr<GraphPtr> Registry::Submit(const v1::GraphDef& def, const v1::SubmitRequest& request,
                                          const Caller& caller) {
  if (request.session().empty() && def.name().empty())
    return BadGraph("name", "a graph needs a name to be published.");
  if (request.session().empty() && request.attach())
    return BadArgument("the daemon feeds a published graph, so nobody can attach to it.");
  return UntilUncontested([&] { return TrySubmit(def, request, caller); });
}

absl::StatusOr<GraphPtr> Registry::TrySubmit(const v1::GraphDef& def,
                                             const v1::SubmitRequest& request,
                                             const Caller& caller) {
  PeerQuery peer_query(peers_, caller.reach);
  ASSIGN_OR_RETURN(v1::Plan plan, PlanGraph(def, resources_, peer_query));
  const bool published = request.session().empty();
  if (published && peer_query.WithGraph(def.name()) != nullptr) return NameTaken(def.name());
  const std::string name =
      published ? def.name() : MakeName(def.name().empty() ? "graph" : def.name());
  ASSIGN_OR_RETURN(GraphPtr graph, Register(name, std::move(plan), request));
  absl::Cleanup undo = [&] { Dispose({&graph, 1}, ""); };
  RETURN_IF_ERROR(graph->Start(def, request.files(), resources_, peer_query, caller.cancelled));
  std::move(undo).Cancel();
  return graph;
}

absl::StatusOr<GraphPtr> Registry::Register(const std::string& name, v1::Plan plan,
                                            const v1::SubmitRequest& request) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(SessionPtr session, Owner(request.session()));
  if (graphs_.contains(name)) return NameTaken(name);
  return graphs_[name] = std::make_shared<GraphController>(
             GraphController::Identity{RandomNumber(), name, std::move(session),
                                       request.attach() ? nullptr : execution_order_},
             std::move(plan));
}

absl::StatusOr<GraphPtr> Registry::FindGraph(std::string_view name, uint32_t instance) const {
  const std::scoped_lock lock(mutex_);
  const auto found = graphs_.find(name);
  if (found != graphs_.end() && (instance == 0 || instance == found->second->instance()))
    return found->second;
  if (instance != 0) return absl::CancelledError("graph " + Quote(name) + " was torn down.");
  return absl::NotFoundError(
      absl::StrCat("there is no graph called ", Quote(name), ".",
                   Suggest(name, std::views::keys(graphs_), std::identity())));
}

std::vector<GraphPtr> Registry::Graphs() const {
  const std::scoped_lock lock(mutex_);
  const auto graphs = std::views::values(graphs_);
  return {graphs.begin(), graphs.end()};
}

void Registry::Dispose(std::span<const GraphPtr> graphs, std::string_view why,
                       std::span<const ActorPtr> actors) {
  for (const GraphPtr& graph : graphs) graph->TearDown(why);
  resources_.actors().Stop(actors);
  for (const GraphPtr& graph : graphs) graph->Join();
  const std::scoped_lock lock(mutex_);
  for (const GraphPtr& graph : graphs) {
    const auto found = graphs_.find(graph->name());
    if (found != graphs_.end() && found->second == graph) graphs_.erase(found);
  }
}

absl::StatusOr<v1::ActorInfo> Registry::CreateActor(v1::CreateActorRequest request,
                                                    const Caller& caller) {
  ASSIGN_OR_RETURN(const SessionPtr session, FindSession(request.session()));
  v1::ActorDef& def = *request.mutable_actor();
  const bool named = !def.name().empty();
  if (!named) def.set_name(MakeName(ClassName(def)));
  return UntilUncontested([&]() -> absl::StatusOr<v1::ActorInfo> {
    PeerQuery peer_query(peers_, caller.reach);
    ASSIGN_OR_RETURN(const v1::Placement placement, PlaceActor(def, resources_, peer_query));
    ASSIGN_OR_RETURN(const Peer* peer, peer_query.OfNode(placement.node()));
    const bool taken_here = peer != nullptr && resources_.actors().Find(def.name()).ok();
    if (named && (taken_here || peer_query.WithActor(def.name()) != nullptr))
      return absl::AlreadyExistsError("there is already an actor called " + Quote(def.name()) +
                                      ".");
    return peer == nullptr ? StartActor(request, placement, session, caller.cancelled)
                           : CreateActorOn(*peer, request, session, caller.cancelled);
  });
}

absl::StatusOr<v1::ActorInfo> Registry::StartActor(const v1::CreateActorRequest& request,
                                                   const v1::Placement& placement,
                                                   const SessionPtr& session,
                                                   const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const TreePtr files, resources_.files().Find(request.files()));
  const ActorTable::Request only{request.actor(), placement};
  std::vector<ActorPtr> started;
  RETURN_IF_ERROR(
      resources_.actors().Start({&only, 1}, session ? session->echo() : nullptr, files, started));
  const ActorPtr& actor = started[0];
  absl::Status status = session != nullptr && !session->Own(actor) ? Session::Ended()
                        : request.no_wait() ? absl::OkStatus()
                                            : AwaitReply(actor->worker()->constructed(), cancelled);
  if (status.ok()) return actor->Describe();
  resources_.actors().Stop(started);
  return status;
}

std::string Registry::MakeName(std::string_view stem) {
  return absl::StrCat(stem, "@", ++names_made_,
                      peers_.alone() ? "" : "-" + peers_.own_id().substr(0, 8));
}

absl::Status Registry::Begin(ActiveRequest& active_request) {
  // Counting first means that a drain either waits for it or has been seen.
  ++active_requests_;
  active_request.reset(&active_requests_);
  return stopping_ ? FindSession("").status() : absl::OkStatus();
}

void Registry::Drain() {
  stopping_ = true;
  resources_.Drain();
}

void Registry::Shutdown() {
  stopping_ = true;
  const std::vector<GraphPtr> graphs = Graphs();
  constexpr std::string_view kWhy = ", because its daemon is stopping";
  for (const GraphPtr& graph : graphs) graph->TearDown(kWhy);
  Dispose(graphs, kWhy, resources_.Shutdown());
}

}  // namespace daglane::daemon
