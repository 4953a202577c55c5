#include "client/graph_handle.h"

#include "client/attach_client.h"
#include "client/rpc/file_upload.h"
#include "client/rpc/grpc_feeders.h"
#include "core/base/own_actor.h"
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
    RETURN_IF_ERROR(session.actor_feeders().AwaitCalls(name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::SubmitResponse> GraphHandle::Submit(const Session& session,
                                                       const GraphSource& source, bool publish) {
  v1::SubmitRequest request;
  v1::GraphDef& def = *request.mutable_graph() = source.def;
  if (!publish) request.set_session(session.id());
  request.set_attach(!publish && session.attach_client() != nullptr);
  FileUpload upload;
  if (session.is_remote()) {
    for (v1::ActorDef& actor : *def.mutable_actors()) upload.Add(actor);
    for (v1::ConstantDef& constant : *def.mutable_constants()) upload.Add(constant);
    ASSIGN_OR_RETURN(*request.mutable_files(), upload.Send(session.rpc().connection()));
  }
  absl::StatusOr<v1::SubmitResponse> response = session.rpc().Submit(request);
  if (!response.ok()) return source.Locate(response.status());
  return response;
}

absl::StatusOr<std::unique_ptr<GraphHandle>> GraphHandle::Compile(std::shared_ptr<Session> session,
                                                                  const GraphSource& source,
                                                                  bool publish) {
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
  // A compile that fails leaves nothing running, even if the graph was to be published.
  graph->owned_ |= !fed.ok();
  RETURN_IF_ERROR(fed);
  return graph;
}

absl::StatusOr<std::unique_ptr<GraphHandle>> GraphHandle::Find(std::shared_ptr<Session> session,
                                                               std::string_view name) {
  ASSIGN_OR_RETURN(v1::DescribeResponse found, session->rpc().Describe(name));
  if (!found.graph().published()) {
    return absl::NotFoundError(Quote(name) + " is not a published graph.");
  }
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
  SubmissionOrder::Source::Options source{.route = route,
                                          .order = plan_->options().order(),
                                          .has_ranks = !plan_->communicators().empty()};
  for (const v1::ActorInfo& actor : actors) {
    source.actors.push_back(actor.name());
    source.may_restart |= actor.max_restarts() != 0;
  }
  Signature signature = Signature::Of(*plan_);
  RETURN_IF_ERROR(order->CheckCompatible(source, signature.subject));
  is_attached_ = route == SubmissionOrder::Route::kChannels;
  ASSIGN_OR_RETURN(
      feeder_, is_attached_
                   ? session_->attach_client()->Attach(target_, plan_,
                                                       {.order = order, .actors = source.actors})
                   : FeedGraph(session_->rpc(), target_, std::move(signature), order, source));
  return absl::OkStatus();
}

}  // namespace daglane::client
