#include "daemon/coordinator/registry.h"

#include "client/rpc/daemon_stub.h"
#include "daemon/base/log.h"
#include "daemon/base/memory_trimmer.h"

namespace daglane::daemon {
namespace {

Async<> JoinRemoval(Registry::Completion disposed, std::vector<Future<absl::Status>> erased,
                    Future<absl::Status> done) {
  co_await disposed.Wait();
  absl::Status status;
  for (const Future<absl::Status>& each : erased) {
    co_await each.Wait();
    status.Update(each.value());
  }
  done.Set(status);
}

Async<> JoinSession(SessionPtr session, Registry::Completion disposed, Registry::Completion done) {
  co_await disposed.Wait();
  co_await session->Join();
  done.Set(true);
}

}  // namespace

absl::Status Registry::OpenState(const std::string& folder) {
  ASSIGN_OR_RETURN(state_, DurableState::Open(folder, resources_));
  restorer_ = std::make_unique<Restorer>(*this, *state_);
  restorer_->RestoreAll();
  return absl::OkStatus();
}

internal::Inventory Registry::TakeInventory() const {
  internal::Inventory inventory;
  *inventory.mutable_node() = resources_.node();
  inventory.set_daemon(peers_.own_id());
  if (const DataListener* port = resources_.data_listener()) inventory.set_data_port(port->port());
  for (v1::Placement& resident : resources_.actors().Residents())
    *inventory.add_actors() = std::move(resident);
  const v1::ListResponse unrestored = ListUnrestored();
  for (const v1::GraphInfo& graph : unrestored.graphs())
    (*inventory.mutable_graphs())[graph.name()] = 1;
  for (const GraphPtr& graph : graphs_.All())
    (*inventory.mutable_graphs())[graph->name()] =
        std::max(graph->plan().options().max_inflight(), graph->plan().options().max_requests());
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
  std::vector<GraphPtr> graphs = graphs_.All();
  std::erase_if(graphs, [&](const GraphPtr& graph) { return graph->session() != session; });
  Completion done;
  disposals_.Spawn(JoinSession(
      session, Dispose(std::move(graphs), ", because its client has gone", session->Close()),
      done));
  return done;
}

absl::StatusOr<GraphPtr> Registry::FindGraph(std::string_view name, uint32_t instance) const {
  absl::StatusOr<GraphPtr> found = graphs_.Find(name, instance);
  const EntryKey key{EntryKey::Kind::kGraph, std::string(name)};
  if (found.ok() || !IsUnrestored(key, instance)) return found;
  return client::NotRestored("graph", name, state_->Find(key)->holdup);
}

bool Registry::IsUnrestored(const EntryKey& key, uint32_t instance) const {
  return state_ != nullptr && state_->AwaitsRestore(key) && state_->Find(key, instance) != nullptr;
}

v1::ListResponse Registry::ListUnrestored() const {
  v1::ListResponse list;
  if (state_ == nullptr) return list;
  for (const auto& [key, record] : state_->records()) {
    auto describe = [&](auto& info) {
      info.set_name(key.name);
      info.set_instance(record.instance);
      info.set_node(name());
      info.set_state(record.holdup.empty() ? v1::STATE_STARTING : v1::STATE_RESTARTING);
    };
    if (!record.awaits_restore) continue;
    if (key.kind == EntryKey::Kind::kGraph && graphs_.Current(key.name) == nullptr) {
      v1::GraphInfo& graph = *list.add_graphs();
      describe(graph);
      graph.set_published(true);
      graph.set_version(record.version);
      graph.set_holdup(record.holdup);
    } else if (key.kind == EntryKey::Kind::kActor && !resources_.actors().Find(key.name).ok()) {
      v1::ActorInfo& actor = *list.add_actors();
      describe(actor);
      actor.set_failure(record.holdup);
    }
  }
  return list;
}

Async<absl::Status> Registry::Restore(SnapshotPtr snapshot) {
  if (snapshot->entry.has_actor()) co_return co_await RestoreActor(snapshot);
  GraphRequest request{.snapshot = snapshot};
  const absl::StatusOr<GraphPtr> graph = co_await StartGraph(std::move(request));
  co_return graph.status();
}

Future<absl::Status> Registry::Remove(const std::string& graph, std::vector<ActorPtr> actors,
                                      const std::string& unrestored_actor) {
  std::vector<Future<absl::Status>> erased;
  if (state_ != nullptr) {
    erased = {state_->Remove({EntryKey::Kind::kGraph, graph}),
              state_->Remove({EntryKey::Kind::kActor, unrestored_actor})};
    for (const ActorPtr& actor : actors)
      erased.push_back(state_->Remove({EntryKey::Kind::kActor, actor->name()}, actor->instance()));
  }
  std::vector<GraphPtr> versions =
      graph.empty() ? std::vector<GraphPtr>() : graphs_.Versions(graph);
  Future<absl::Status> done;
  disposals_.Spawn(
      JoinRemoval(Dispose(std::move(versions), "", std::move(actors)), std::move(erased), done));
  return done;
}

void Registry::RemoveExited(const SupervisedActor& actor) {
  Log(LogLevel::kInfo, "actor exited", {{"actor", actor.name()}});
  const absl::StatusOr<ActorPtr> found = resources_.actors().Find(actor.name(), actor.instance());
  // The first of several replicas stays listed, since its name is how the others are found.
  if (found.ok() && actor.placement().replicas() <= 1) Remove({}, {*found});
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
    if (!graphs_.Remove(graph)) continue;
    Log(LogLevel::kInfo, "graph torn down",
        {{"graph", graph->name()}, {"cause", graph->Describe().failure()}});
  }
  co_await calls_.AwaitClosedQueues();
  ScheduleMemoryTrim();
  done.Set(true);
}

std::string Registry::MakeName(std::string_view stem) {
  while (true) {
    std::string name = absl::StrCat(stem, "@", ++names_made_,
                                    peers_.alone() ? "" : "-" + peers_.own_id().substr(0, 8));
    // The daemon may have made it before it was restarted.
    if (state_ == nullptr || state_->Find({EntryKey::Kind::kActor, name}) == nullptr) return name;
  }
}

Async<> Registry::AwaitClosing(Deadline deadline) {
  const bool was_open = gate_->CheckOpen().ok();
  co_await gate_closed_.Until([&] { return was_open && !gate_->CheckOpen().ok(); }, deadline);
}

void Registry::Drain() {
  gate_->Close();
  gate_closed_.NotifyAll();
  calls_.Drain();
  resources_.Drain();
}

Registry::Completion Registry::Shutdown() {
  gate_->Close();
  gate_closed_.NotifyAll();
  return Dispose(graphs_.Versions(), ", because its daemon is stopping", resources_.Shutdown());
}

}  // namespace daglane::daemon
