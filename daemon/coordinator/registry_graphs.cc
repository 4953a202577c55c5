// How a Registry starts graphs, and replaces one version with the next.
#include "absl/cleanup/cleanup.h"
#include "core/value/error_value.h"
#include "daemon/base/log.h"
#include "daemon/coordinator/planner.h"
#include "daemon/coordinator/registry.h"
#include "daemon/coordinator/until_uncontested.h"

namespace daglane::daemon {
namespace {

constexpr double kDefaultDrainSeconds = 60;

absl::Status NameTaken(std::string_view graph) {
  return absl::AlreadyExistsError(
      absl::StrCat("there is already a graph called ", Quote(graph),
                   ". Replace it, tear it down, or choose another name."));
}

// Whether a handle of the one can execute the other. It knows outputs by their positions.
bool HaveSameInterface(const v1::Plan& old_plan, const v1::Plan& new_plan) {
  using client::Signature;
  const Signature a = Signature::Of(old_plan);
  const Signature b = Signature::Of(new_plan);
  auto declared = [](const Signature::Input& input) {
    return std::tie(input.name, input.type.dtype, input.type.shape);
  };
  return a.streams == b.streams && std::ranges::equal(a.inputs, b.inputs, {}, declared, declared) &&
         ((a.outputs.size() == 1 && b.outputs.size() == 1) ||
          std::ranges::equal(a.outputs, b.outputs, {}, &Signature::Output::name,
                             &Signature::Output::name));
}

}  // namespace

Async<absl::StatusOr<GraphPtr>> Registry::Submit(std::shared_ptr<const v1::GraphDef> def,
                                                 const v1::SubmitRequest& request, Reach reach) {
  const bool is_published = request.session().empty();
  if (is_published && def->name().empty())
    co_return BadGraph("name", "a graph needs a name to be published.");
  if (is_published && request.attach())
    co_return BadArgument("the daemon feeds a published graph, so nobody can attach to it.");
  if (!is_published && request.replace())
    co_return BadArgument("only a published graph can replace another, so leave out `session`.");
  const double drain_seconds =
      request.has_drain_seconds() ? request.drain_seconds() : kDefaultDrainSeconds;
  if (!(drain_seconds >= 0 && drain_seconds <= 1e9))
    co_return BadArgument("drain_seconds must be from 0 to 1e9.");
  GraphRequest wanted{.def = def,
                      .files = request.files(),
                      .session = request.session(),
                      .attach = request.attach(),
                      .replace = request.replace(),
                      .drain_time = std::chrono::ceil<Clock::duration>(
                          std::chrono::duration<double>(drain_seconds)),
                      .reach = reach};
  if (is_published && state_ != nullptr) {
    CO_RETURN_IF_ERROR(CheckPublishable(wanted));
    auto fill = [def](state::Entry& entry) { *entry.mutable_graph() = *def; };
    CO_ASSIGN_OR_RETURN(wanted.snapshot, co_await state_->TakeSnapshot(fill));
  }
  co_return co_await StartGraph(std::move(wanted));
}

Async<absl::StatusOr<GraphPtr>> Registry::StartGraph(GraphRequest request) {
  if (const SnapshotPtr& snapshot = request.snapshot; snapshot != nullptr) {
    request.def.reset(snapshot->relocated.release_graph());
    request.files = snapshot->tree != nullptr ? snapshot->tree->root() : "";
  }
  co_return co_await UntilUncontested<GraphPtr>([&] { return TrySubmit(request); });
}

absl::Status Registry::CheckPublishable(const GraphRequest& request) const {
  const std::string& name = request.def->name();
  const GraphPtr current = graphs_.Current(name);
  if (graphs_.HasCandidate(name))
    return absl::AlreadyExistsError("graph " + Quote(name) +
                                    " is being replaced already. Wait until that has finished.");
  const EntryKey key{EntryKey::Kind::kGraph, name};
  if (request.replace && graphs_.IsStarting(name) && !IsUnrestored(key))
    return absl::AlreadyExistsError("graph " + Quote(name) +
                                    " is still starting. Wait until that has finished.");
  if (request.replace && (current == nullptr || current->session() == nullptr))
    return absl::OkStatus();
  const bool is_restored = request.snapshot != nullptr && request.snapshot->is_restored;
  if (is_restored && !IsUnrestored(key, request.snapshot->entry.instance()))
    return absl::CancelledError("it has been removed or replaced.");
  const bool is_taken = current != nullptr || (!is_restored && IsUnrestored(key));
  return is_taken ? NameTaken(name) : absl::OkStatus();
}

GraphController::Identity Registry::IdentityOf(const GraphRequest& request, const v1::Plan& plan) {
  const std::string& name = request.def->name();
  GraphController::Identity identity{
      .instance = RandomNumber(),
      .name = name,
      .submission_order = request.attach ? nullptr : submission_order_};
  if (!request.session.empty()) {
    identity.name = MakeName(name.empty() ? "graph" : name);
  } else if (request.snapshot != nullptr && request.snapshot->is_restored) {
    const state::Entry& entry = request.snapshot->entry;
    identity.instance = entry.instance();
    identity.version = entry.version();
    identity.actor_instances = {entry.actor_instances().begin(), entry.actor_instances().end()};
  } else if (const GraphPtr current = graphs_.Current(name)) {
    identity.version = current->version() + 1;
    if (HaveSameInterface(current->plan(), plan)) {
      identity.instance = current->instance();
      identity.predecessor = current;
    }
  } else {
    const DurableState::Record* stored =
        state_ != nullptr ? state_->Find({EntryKey::Kind::kGraph, name}) : nullptr;
    identity.version = stored != nullptr ? stored->version + 1 : 1;
  }
  return identity;
}

Async<absl::StatusOr<GraphPtr>> Registry::TrySubmit(const GraphRequest& request) {
  PeerQuery peer_query(peers_, request.reach);
  CO_ASSIGN_OR_RETURN(v1::Plan plan, co_await PlanGraph(request.def, resources_, peer_query));
  const bool is_published = request.session.empty();
  const std::string& name = request.def->name();
  // A name that this daemon has already stays its own.
  if (is_published && graphs_.Current(name) == nullptr &&
      !IsUnrestored({EntryKey::Kind::kGraph, name})) {
    const Peer* holder = co_await peer_query.WithGraph(name);
    if (holder != nullptr) co_return NameTaken(name);
  }
  if (is_published) CO_RETURN_IF_ERROR(CheckPublishable(request));
  GraphController::Identity identity = IdentityOf(request, plan);
  CO_ASSIGN_OR_RETURN(identity.session, FindSession(request.session));
  if (!is_published && graphs_.Current(identity.name) != nullptr)
    co_return NameTaken(identity.name);

  Log(LogLevel::kInfo, "graph submitted",
      {{"graph", identity.name}, {"actors", plan.actors_size()}});
  const auto graph =
      std::make_shared<GraphController>(std::move(identity), std::move(plan), resources_);
  request.replace && graph->version() > 1 ? graphs_.AddCandidate(graph) : graphs_.Add(graph);
  const std::vector just_this = {graph};
  absl::Cleanup if_cancelled = [&] { Dispose(just_this, ", because its caller gave up"); };
  const absl::Status started = co_await graph->Start(request.def, request.files, peer_query);
  std::move(if_cancelled).Cancel();
  const Future<absl::Status> outcome;
  disposals_.Spawn(Conclude(graph, started, request, outcome));
  co_await outcome.Wait();
  CO_RETURN_IF_ERROR(ExplainMissingFile(outcome.value(), request.snapshot));
  co_return graph;
}

Async<> Registry::Conclude(GraphPtr graph, absl::Status status, GraphRequest request,
                           Future<absl::Status> outcome) {
  if (status.ok() && request.snapshot != nullptr) {
    state::Entry& entry = request.snapshot->entry;
    entry.set_instance(graph->instance());
    entry.set_version(graph->version());
    const v1::GraphInfo info = graph->Describe();
    for (int i = 0; i < info.actors_size(); ++i)
      (*entry.mutable_actor_instances())[graph->plan().actors(i).name()] =
          info.actors(i).instance();
    const Future<absl::Status> committed = state_->Commit(request.snapshot);
    co_await committed.Wait();
    status = committed.value();
  }
  if (status.ok() && graph->was_torn_down()) status = ToStatus(graph->error());
  if (!status.ok()) {
    const Completion disposed = Dispose({graph}, ", because it did not start");
    co_await disposed.Wait();
    co_return outcome.Set(status);
  }
  if (GraphPtr replaced = graphs_.Activate(graph)) {
    Log(LogLevel::kInfo, "graph replaced",
        {{"graph", graph->name()}, {"version", graph->version()}});
    disposals_.Spawn(Retire(std::move(replaced), Clock::now() + request.drain_time));
  }
  if (request.snapshot != nullptr) restorer_->Watch(graph);
  outcome.Set(absl::OkStatus());
}

Async<> Registry::Retire(GraphPtr graph, Deadline deadline) {
  const bool has_finished = co_await graph->Retire(deadline);
  if (!has_finished)
    Log(LogLevel::kWarning, "drain cut short",
        {{"graph", graph->name()}, {"version", graph->version()}});
  Dispose({graph}, has_finished ? ", because it was replaced. Find it by its name again"
                                : ", because it was replaced and its time to drain ran out");
}

}  // namespace daglane::daemon
