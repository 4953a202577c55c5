#include "client/graph_handle.h"

#include <algorithm>

#include "client/rpc/file_upload.h"
#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "feeder/channel_backend.h"

namespace daglane::client {

absl::StatusOr<v1::SubmitResponse> GraphHandle::Submit(const Session& session,
                                                       const GraphSource& source, bool publish) {
  v1::SubmitRequest request;
  v1::GraphDef& def = *request.mutable_graph() = source.def;
  if (!publish) request.set_session(session.id());
  request.set_attach(!publish && session.is_local());
  FileUpload upload;
  if (session.is_remote()) {
    for (v1::ActorDef& actor : *def.mutable_actors()) upload.Add(actor);
    for (v1::ConstantDef& constant : *def.mutable_constants()) upload.Add(constant);
    ASSIGN_OR_RETURN(*request.mutable_files(), upload.Send(session.rpc()));
  }
  absl::StatusOr<v1::SubmitResponse> response = session.rpc().Submit(request);
  if (!response.ok()) return source.Locate(response.status());
  return response;
}

absl::StatusOr<std::unique_ptr<GraphHandle>> GraphHandle::Compile(std::shared_ptr<Session> session,
                                                                  const GraphSource& source,
                                                                  bool publish) {
  ASSIGN_OR_RETURN(v1::SubmitResponse response, Submit(*session, source, publish));
  const bool attach = !publish && session->is_local();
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
  if (owned_) Teardown(/*kill_actors=*/false).IgnoreError();
  CloseFeeder(" was closed by this client.");
  link_.Shutdown();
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
  Frame answer;
  ASSIGN_OR_RETURN(link_, session_->Attach(name(), answer));
  internal::GraphUpdate update;
  if (!update.ParseFromString(answer.message))
    return absl::InternalError("the wiring arrived damaged");
  RETURN_IF_ERROR(Connect(update, std::move(answer)));
  if (!plan_.communicators().empty()) RETURN_IF_ERROR(ToStatus(AwaitUpdate().value));
  watcher_ = std::jthread([this] {
    const Value ending = FollowUpdates();
    // This frees a thread that is telling a frozen daemon something.
    link_.Shutdown();
    feeder_->Close(ending);
  });
  return absl::OkStatus();
}

absl::Status GraphHandle::Connect(const internal::GraphUpdate& update, Frame frame) {
  auto relay = [this](const internal::Limit& limit) {
    internal::FeederMessage feeder_message;
    *feeder_message.mutable_limit() = limit;
    SendToDaemon(feeder_message);
  };
  RETURN_IF_ERROR(ToStatus(frame.value));
  return FeedThroughChannels(Signature::Of(plan_), plan_, update.wiring(), std::move(frame.fds),
                             {session_->execution_order(), update.deployment(), relay}, feeder_);
}

void GraphHandle::SendToDaemon(const internal::FeederMessage& feeder_message) {
  const std::scoped_lock lock(send_mutex_);
  // If the daemon has gone, the watcher hears of that.
  link_.Send(feeder_message.SerializeAsString()).IgnoreError();
}

Value GraphHandle::FollowUpdates() {
  // Set while executions are being drained.
  Value refusal;
  while (true) {
    if (IsError(refusal) && !AwaitReadable(link_.fd(), {})) {
      if (!feeder_->Drain(refusal, Clock::now() + kCancelCheck)) continue;
      internal::FeederMessage feeder_message;
      feeder_message.set_drained(true);
      SendToDaemon(feeder_message);
      refusal = {};
    }
    Frame frame = AwaitUpdate();
    internal::GraphUpdate update;
    std::ignore = update.ParseFromString(frame.message);
    if (update.has_wiring()) {
      if (const absl::Status fed = Connect(update, std::move(frame)); !fed.ok())
        return ToErrorValue(fed);
    } else if (update.restarting()) {
      feeder_->Suspend(frame.value);
    } else if (update.draining()) {
      refusal = frame.value;
    } else if (IsError(frame.value)) {
      return frame.value;
    }
  }
}

Frame GraphHandle::AwaitUpdate() {
  // If the daemon freezes, its peers end their parts of the graph, and it cannot say so. One miss
  // may mean only that this process was paused.
  const bool spans_nodes = SpansNodes(plan_);
  const std::chrono::milliseconds beat = session_->peer_timeout() * 3 / 10;
  auto answers = [&] {
    for (int tries = 0; tries < 2; ++tries) {
      if (session_->rpc().Ping(beat).ok()) return true;
    }
    return false;
  };
  while (spans_nodes && !AwaitReadable(link_.fd(), beat)) {
    if (answers() || AwaitReadable(link_.fd(), {})) continue;
    owned_ = false;
    return {.value = PackError(
                {.code = ErrorCode::kUnavailable,
                 .message = absl::StrCat("the daemon of node ", Quote(plan_.client_node()),
                                         " has stopped answering, which ends ",
                                         feeder_->signature().subject, "."),
                 .node = plan_.client_node()})};
  }
  if (absl::StatusOr<Frame> update = link_.Receive(); update.ok()) return *std::move(update);
  return {.value = PackError(
              {ErrorCode::kUnavailable,
               absl::StrCat("the daemon of node ", Quote(plan_.client_node()), " has died, and ",
                            feeder_->signature().subject, " with it.")})};
}

absl::Status GraphHandle::FeedStream() {
  ASSIGN_OR_RETURN(feeder_, FeedGraph(session_->rpc(), target_, Signature::Of(plan_)));
  return absl::OkStatus();
}

}  // namespace daglane::client
