// How a Registry starts actors that belong to no graph.
#include "absl/cleanup/cleanup.h"
#include "core/value/error_value.h"
#include "daemon/base/log.h"
#include "daemon/cluster/peer_upload.h"
#include "daemon/coordinator/planner.h"
#include "daemon/coordinator/registry.h"
#include "daemon/coordinator/until_uncontested.h"

namespace daglane::daemon {
namespace {

// "Net" for "model.py:outer.Net".
std::string ClassName(const v1::ActorDef& def) {
  const std::string code = def.cpp() + def.python();
  return code.empty() ? "actor" : code.substr(code.find_last_of(".:") + 1, 100);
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
  CO_ASSIGN_OR_RETURN(const v1::CreateActorResponse response,
                      co_await StartOnPeer(peer.connection, rpc::kCreateActor, request, pool));
  co_return response.actor();
}

}  // namespace

Async<absl::StatusOr<v1::ActorInfo>> Registry::CreateActor(v1::CreateActorRequest request,
                                                           Reach reach) {
  CO_ASSIGN_OR_RETURN(SessionPtr session, FindSession(request.session()));
  const bool is_named = !request.actor().name().empty();
  if (!is_named) request.mutable_actor()->set_name(MakeName(ClassName(request.actor())));
  const ActorRequest wanted{std::make_shared<v1::CreateActorRequest>(std::move(request)), is_named,
                            std::move(session), reach};
  co_return co_await UntilUncontested<v1::ActorInfo>([&] { return TryCreateActor(wanted); });
}

Async<absl::StatusOr<v1::ActorInfo>> Registry::TryCreateActor(const ActorRequest& request) {
  const std::shared_ptr<const v1::ActorDef> def(request.message, &request.message->actor());
  PeerQuery peer_query(peers_, request.reach);
  CO_ASSIGN_OR_RETURN(v1::Placement placement, co_await PlaceActor(def, resources_, peer_query));
  CO_ASSIGN_OR_RETURN(const Peer* peer, co_await peer_query.OfNode(placement.node()));
  if (request.is_named) {
    const Peer* holder = co_await peer_query.WithActor(def->name());
    if (holder != nullptr || IsUnrestored({EntryKey::Kind::kActor, def->name()}) ||
        (peer != nullptr && resources_.actors().Find(def->name()).ok()))
      co_return absl::AlreadyExistsError("there is already an actor called " + Quote(def->name()) +
                                         ".");
  }
  if (peer != nullptr)
    co_return co_await CreateActorOn(*peer, request.message, request.session,
                                     resources_.threads().pool());

  SupervisedActor::Options options{def, std::move(placement),
                                   request.session ? request.session->echo() : nullptr};
  CO_ASSIGN_OR_RETURN(options.files, co_await resources_.FindFiles(request.message->files()));
  SnapshotPtr snapshot;
  if (request.session == nullptr && state_ != nullptr) {
    auto fill = [def](state::Entry& entry) {
      *entry.mutable_actor() = *def;
      // The folder belongs to this node, whatever that is called after a restart.
      entry.mutable_actor()->clear_node();
    };
    CO_ASSIGN_OR_RETURN(snapshot, co_await state_->TakeSnapshot(fill));
  }
  co_return co_await StartActor(std::move(options), request.session, !request.message->no_wait(),
                                std::move(snapshot));
}

Async<absl::Status> Registry::RestoreActor(SnapshotPtr snapshot) {
  const std::shared_ptr<const v1::ActorDef> def(snapshot, &snapshot->entry.actor());
  PeerQuery nobody(peers_, Reach::kThisNode);
  SupervisedActor::Options options{.instance = snapshot->entry.instance()};
  CO_ASSIGN_OR_RETURN(options.placement, co_await PlaceActor(def, resources_, nobody));
  const absl::StatusOr<v1::ActorInfo> started =
      co_await StartActor(std::move(options), nullptr, /*waits=*/true, snapshot);
  co_return started.status();
}

Async<absl::StatusOr<v1::ActorInfo>> Registry::StartActor(SupervisedActor::Options options,
                                                          SessionPtr session, bool waits,
                                                          SnapshotPtr snapshot) {
  if (snapshot != nullptr) {
    options.def.reset(snapshot->relocated.release_actor());
    options.files = snapshot->tree;
  }
  ActorTable& table = resources_.actors();
  std::vector<ActorPtr> admitted;
  std::vector just_this = {std::move(options)};
  CO_RETURN_IF_ERROR(co_await table.Admit(std::move(just_this), admitted));
  const ActorPtr& actor = admitted[0];
  const bool is_restored = snapshot != nullptr && snapshot->is_restored;
  absl::Cleanup stop = [&] { is_restored ? table.Stop(admitted) : void(Remove({}, admitted)); };
  if (session != nullptr && !session->Own(actor)) co_return Session::Ended();
  absl::Status status = co_await actor->Launch();
  if (status.ok() && waits) {
    const Reply constructed = actor->worker()->constructed();
    co_await constructed.Wait();
    status = ToStatus(constructed.value());
  }
  if (status.ok() && snapshot != nullptr && actor->is_stopping())
    status = absl::AbortedError("actor " + Quote(actor->name()) + " has been stopped.");
  if (status.ok() && snapshot != nullptr) {
    snapshot->entry.set_instance(actor->instance());
    const Future<absl::Status> committed = state_->Commit(snapshot);
    co_await committed.Wait();
    status = committed.value();
  }
  if (!status.ok()) {
    std::move(stop).Invoke();
    co_await table.AwaitRemoved(admitted);
    co_return ExplainMissingFile(status, snapshot);
  }
  std::move(stop).Cancel();
  Log(LogLevel::kInfo, "actor created",
      {{"actor", actor->name()}, {"pid", actor->worker()->pid()}});
  co_return actor->Describe();
}

}  // namespace daglane::daemon
