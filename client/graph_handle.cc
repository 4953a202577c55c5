#include "client/graph_handle.h"

#include "client/attach_client.h"
#include "client/rpc/file_upload.h"
#include "core/base/own_actor.h"
#include "core/base/replica_name.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"

namespace daglane::client {
namespace {

using Route = SubmissionOrder::Route;

// A call may set up what the graph is going to use, so the actors finish this client's first.
absl::Status AwaitExistingActors(Session& session, const v1::GraphDef& def) {
  for (int i = 0; i < def.actors_size(); ++i) {
    if (!def.actors(i).has_existing()) continue;
    const std::string& name = def.actors(i).existing();
    if (IsOwnActor(name) && IsMainThread()) {
      return BadGraph(ItemPath("actors", i), "actor ", Quote(name),
                      " cannot compile a graph that runs on itself, since it could not take its "
                      "part until the method that compiles had returned. Compile the graph in "
                      "another process.");
    }
    for (int replica = 0; replica < std::max(def.actors(i).replicas(), 1); ++replica)
      RETURN_IF_ERROR(session.actor_feeders().AwaitCalls(ReplicaName(name, replica)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::SubmitResponse> GraphHandle::Submit(const Session& session,
                                                       const GraphSource& source,
                                                       std::optional<Publication> publish) {
  v1::SubmitRequest request;
  v1::GraphDef& def = *request.mutable_graph() = source.def;
  if (!publish) request.set_session(session.id());
  request.set_replace(publish && publish->replace);
  if (publish && publish->drain_seconds) request.set_drain_seconds(*publish->drain_seconds);
  request.set_attach(!publish && session.attach_client() != nullptr);
  FileUpload upload;
  if (session.is_remote()) {
    upload.Add(def);
    ASSIGN_OR_RETURN(*request.mutable_files(), upload.Send(session.rpc().connection()));
  }
  absl::StatusOr<v1::SubmitResponse> response = session.rpc().Submit(request);
  if (!response.ok()) return source.Locate(response.status());
  return response;
}

absl::StatusOr<std::unique_ptr<GraphHandle>> GraphHandle::Compile(
    std::shared_ptr<Session> session, const GraphSource& source,
    std::optional<Publication> publish) {
  if (const absl::Status ready = AwaitExistingActors(*session, source.def); !ready.ok())
    return source.Locate(ready);
  ASSIGN_OR_RETURN(v1::SubmitResponse response, Submit(*session, source, publish));
  const Route route = publish                               ? Route::kPublished
                      : session->attach_client() != nullptr ? Route::kChannels
                                                            : Route::kDaemon;
  std::unique_ptr<GraphHandle> graph(
      new GraphHandle(std::move(session), response.name(), response.instance(),
                      std::move(*response.mutable_plan()), !publish));
  const absl::Status fed = graph->Feed(route, response.actors());
  // A compile that fails leaves nothing running, even if the graph was to be published. One that
  // has replaced another is serving that one's callers by now, so it stays.
  graph->owned_ |= !fed.ok() && response.version() <= 1;
  RETURN_IF_ERROR(fed);
  return graph;
}

absl::StatusOr<std::unique_ptr<GraphHandle>> GraphHandle::Find(std::shared_ptr<Session> session,
                                                               std::string_view name) {
  ASSIGN_OR_RETURN(v1::DescribeResponse found, session->rpc().Describe(name));
  if (!found.graph().published()) {
    return absl::NotFoundError(Quote(name) + " is not a published graph.");
  }
  if (!found.has_plan()) return NotRestored("graph", name, found.graph().holdup());
  std::unique_ptr<GraphHandle> graph(
      new GraphHandle(std::move(session), std::string(name), found.graph().instance(),
                      std::move(*found.mutable_plan()), /*owned=*/false));
  RETURN_IF_ERROR(graph->Feed(Route::kPublished, found.graph().actors()));
  return graph;
}

GraphHandle::~GraphHandle() {
  // If the daemon cannot be reached, the graph ends with the session.
  const CancellationScope patience([this] { return session_->rpc().IsUnresponsive(); });
  if (owned_) Teardown(/*kill_actors=*/false).IgnoreError();
  CloseFeeder(" was closed by this client.");
  if (is_attached_) session_->attach_client()->Detach(target_);
}

absl::StatusOr<std::unique_ptr<Tracer>> GraphHandle::Trace(const std::string& path) const {
  if (owned_) return Tracer::Start(session_->rpc(), target_, /*version=*/0, *plan_, path);
  // It may have been replaced since this handle was made.
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, session_->rpc().Describe(name()));
  return Tracer::Start(session_->rpc(), target_, found.graph().version(), found.plan(), path);
}

absl::Status GraphHandle::Teardown(bool kill_actors) {
  CloseFeeder(" was torn down.");
  return session_->rpc().Teardown(target_, kill_actors);
}

void GraphHandle::CloseFeeder(std::string_view why) {
  if (feeder_ == nullptr) return;
  feeder_->Close(
      PackError({ErrorCode::kGraphClosed, absl::StrCat(feeder_->signature().subject, why)}));
}

absl::Status GraphHandle::Feed(SubmissionOrder::Route route,
                               const google::protobuf::RepeatedPtrField<v1::ActorInfo>& actors) {
  const std::shared_ptr<SubmissionOrder>& order = session_->order();
  SubmissionOrder::Source::Options source = SourceOf(*plan_, route);
  source.instance = target_.instance;
  for (const v1::ActorInfo& actor : actors) {
    source.actors.push_back(actor.name());
    source.may_restart |= actor.max_restarts() != 0;
  }
  Signature signature = Signature::Of(*plan_);
  RETURN_IF_ERROR(order->CheckCompatible(source, signature.subject));
  is_attached_ = route == SubmissionOrder::Route::kChannels;
  ASSIGN_OR_RETURN(feeder_, is_attached_
                                ? session_->attach_client()->Attach(target_, plan_, {order, source})
                                : session_->FeederOf(target_, std::move(signature), source));
  return absl::OkStatus();
}

}  // namespace daglane::client
