#include "client/graph_handle.h"

#include <algorithm>

#include "client/rpc/file_upload.h"
#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "feeder/channel_backend.h"

namespace daglane::client {

absl::StatusOr<v1::SubmitResponse> GraphClient::Submit(const Session& session,
                                                       const GraphSource& source, bool publish) {
  v1::SubmitRequest request;
  v1::GraphDef& def = *request.mutable_graph() = source.def;
  if (!publish) request.set_session(session.id());
  request.set_attach(!publish && session.is_local());
  Shipment shipment;
  if (session.is_remote()) {
    for (v1::ActorDef& actor : *def.mutable_actors()) shipment.Add(actor);
    for (v1::ConstantDef& constant : *def.mutable_constants()) shipment.Add(constant);
    ASSIGN_OR_RETURN(*request.mutable_files(), shipment.Send(session.rpc()));
  }
  absl::StatusOr<v1::SubmitResponse> response = session.rpc().Submit(request);
  if (!response.ok()) return source.Locate(response.status());
  return response;
}

absl::StatusOr<std::unique_ptr<GraphClient>> GraphClient::Compile(std::shared_ptr<Session> session,
                                                                  const GraphSource& source,
                                                                  bool publish) {
  ASSIGN_OR_RETURN(v1::SubmitResponse response, Submit(*session, source, publish));
  const bool attach = !publish && session->is_local();
  std::unique_ptr<GraphClient> graph(
      new GraphClient(std::move(session), response.name(), response.instance(),
                      std::move(*response.mutable_plan()), !publish));
  RETURN_IF_ERROR(attach ? graph->FeedChannels() : graph->FeedStream());
  return graph;
}

absl::StatusOr<std::unique_ptr<GraphClient>> GraphClient::Find(std::shared_ptr<Session> session,
                                                               std::string_view name) {
  ASSIGN_OR_RETURN(v1::DescribeResponse found, session->rpc().Describe(name));
  if (!found.graph().published()) {
    return absl::NotFoundError(Quote(name) + " is not a published graph.");
  }
  std::unique_ptr<GraphClient> graph(
      new GraphClient(std::move(session), std::string(name), found.graph().instance(),
                      std::move(*found.mutable_plan()), /*owned=*/false));
  RETURN_IF_ERROR(graph->FeedStream());
  return graph;
}

GraphClient::~GraphClient() {
  // If the daemon cannot be reached, the graph ends with the session.
  if (owned_) Teardown(/*kill_actors=*/false).IgnoreError();
  CloseFeeder(" was closed by this client.");
  link_.Shutdown();
}

absl::Status GraphClient::Teardown(bool kill_actors) {
  CloseFeeder(" was torn down.");
  return session_->rpc().Teardown(target_, kill_actors);
}

void GraphClient::CloseFeeder(std::string_view why) {
  if (feeder_ == nullptr) return;
  feeder_->Close(
      PackError({ErrorCode::kGraphClosed, absl::StrCat(feeder_->signature().subject, why)}));
}

absl::Status GraphClient::FeedChannels() {
  Frame answer;
  ASSIGN_OR_RETURN(link_, session_->Attach(name(), answer));
  internal::News news;
  if (!news.ParseFromString(answer.message))
    return absl::InternalError("the wiring arrived damaged");
  RETURN_IF_ERROR(Connect(news, std::move(answer)));
  if (!plan_.communicators().empty()) RETURN_IF_ERROR(ToStatus(AwaitNews().value));
  watcher_ = std::jthread([this] {
    const Value ending = FollowNews();
    // This frees a thread that is telling a frozen daemon something.
    link_.Shutdown();
    feeder_->Close(ending);
  });
  return absl::OkStatus();
}

absl::Status GraphClient::Connect(const internal::News& news, Frame frame) {
  auto relay = [this](const internal::Limit& limit) {
    internal::Remark remark;
    *remark.mutable_limit() = limit;
    Tell(remark);
  };
  RETURN_IF_ERROR(ToStatus(frame.value));
  return FeedThroughChannels(Signature::Of(plan_), plan_, news.wiring(), std::move(frame.fds),
                             {session_->sequence(), news.graph(), relay}, feeder_);
}

void GraphClient::Tell(const internal::Remark& remark) {
  const std::scoped_lock lock(tell_mutex_);
  // If the daemon has gone, the watcher hears of that.
  link_.Send(remark.SerializeAsString()).IgnoreError();
}

Value GraphClient::FollowNews() {
  // Set while executions are being drained.
  Value refusal;
  while (true) {
    if (IsError(refusal) && !AwaitReadable(link_.fd(), {})) {
      if (!feeder_->Drain(refusal, Clock::now() + kCancelCheck)) continue;
      internal::Remark remark;
      remark.set_drained(true);
      Tell(remark);
      refusal = {};
    }
    Frame frame = AwaitNews();
    internal::News news;
    std::ignore = news.ParseFromString(frame.message);
    if (news.has_wiring()) {
      if (const absl::Status fed = Connect(news, std::move(frame)); !fed.ok())
        return ToErrorValue(fed);
    } else if (news.restarting()) {
      feeder_->Suspend(frame.value);
    } else if (news.draining()) {
      refusal = frame.value;
    } else if (IsError(frame.value)) {
      return frame.value;
    }
  }
}

Frame GraphClient::AwaitNews() {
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
  if (absl::StatusOr<Frame> news = link_.Receive(); news.ok()) return *std::move(news);
  return {.value = PackError(
              {ErrorCode::kUnavailable,
               absl::StrCat("the daemon of node ", Quote(plan_.client_node()), " has died, and ",
                            feeder_->signature().subject, " with it.")})};
}

absl::Status GraphClient::FeedStream() {
  ASSIGN_OR_RETURN(feeder_, FeedGraph(session_->rpc(), target_, Signature::Of(plan_)));
  return absl::OkStatus();
}

}  // namespace daglane::client
