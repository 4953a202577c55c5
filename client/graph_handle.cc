#include "client/graph_handle.h"

#include "client/attach_client.h"
#include "client/rpc/file_upload.h"
#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"

namespace daglane::client {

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
  ASSIGN_OR_RETURN(v1::SubmitResponse response, Submit(*session, source, publish));
  const bool attach = !publish && session->attach_client() != nullptr;
  std::unique_ptr<GraphHandle> graph(
      new GraphHandle(std::move(session), response.name(), response.instance(),
                      std::move(*response.mutable_plan()), !publish));
  RETURN_IF_ERROR(attach ? graph->FeedChannels() : graph->FeedStream());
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
  RETURN_IF_ERROR(graph->FeedStream());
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

absl::Status GraphHandle::FeedChannels() {
  is_attached_ = true;
  ASSIGN_OR_RETURN(feeder_, session_->attach_client()->Attach(target_, plan_));
  return absl::OkStatus();
}

absl::Status GraphHandle::FeedStream() {
  ASSIGN_OR_RETURN(feeder_, FeedGraph(session_->rpc(), target_, Signature::Of(*plan_)));
  return absl::OkStatus();
}

}  // namespace daglane::client
