#include "client/rpc/daemon_stub.h"

#include "client/rpc/blocking_call.h"

namespace daglane::client {
namespace {

constexpr std::chrono::milliseconds kUnresponsiveAfter(500);

template <class Request, class Response>
absl::StatusOr<Response> Call(const Connection& connection, rpc::Method<Request, Response> method,
                              const Request& request, rpc::TimeLimit limit = rpc::kCallLimit) {
  return rpc::BlockingCall(connection, method, limit).Unary(request);
}

template <class Request, class Response>
absl::Status CallWithoutCancelling(const Connection& connection,
                                   rpc::Method<Request, Response> method, const Request& request,
                                   bool daemon_is_late) {
  rpc::BlockingCall call(connection, method, rpc::kCallLimit);
  call.SendOnly(request);
  // A program that exits may drop thousands of handles, so none of them waits even briefly.
  const bool gives_up = daemon_is_late && CancellationScope::IsCancelled();
  absl::Status status = gives_up ? CallCancelled() : call.Result().status();
  call.Detach();
  return status;
}

}  // namespace

DaemonStub::DaemonStub(Connection connection)
    : connection_(std::move(connection)),
      ping_sent_(std::make_shared<std::atomic<Deadline>>(kNever)) {}

absl::StatusOr<DaemonStub> DaemonStub::To(std::string_view address, const CredentialFiles& files) {
  ASSIGN_OR_RETURN(Connection connection, Connection::To(address, files));
  return DaemonStub(std::move(connection));
}

absl::StatusOr<v1::SubmitResponse> DaemonStub::Submit(const v1::SubmitRequest& request) const {
  return Call(connection_, rpc::kSubmit, request, rpc::kStartLimit);
}

absl::StatusOr<v1::ActorInfo> DaemonStub::CreateActor(const v1::CreateActorRequest& request) const {
  ASSIGN_OR_RETURN(const v1::CreateActorResponse response,
                   Call(connection_, rpc::kCreateActor, request, rpc::kStartLimit));
  return response.actor();
}

absl::StatusOr<v1::ListResponse> DaemonStub::List(bool stats) const {
  v1::ListRequest request;
  request.set_stats(stats);
  return Call(connection_, rpc::kList, request);
}

absl::StatusOr<v1::DescribeResponse> DaemonStub::Describe(std::string_view name) const {
  v1::DescribeRequest request;
  request.set_name(ToUtf8(name));
  return Call(connection_, rpc::kDescribe, request);
}

absl::StatusOr<v1::GetLogsResponse> DaemonStub::GetLogs(const v1::GetLogsRequest& request) const {
  return Call(connection_, rpc::kGetLogs, request);
}

absl::StatusOr<v1::GetStacksResponse> DaemonStub::GetStacks(std::string_view actor) const {
  v1::GetStacksRequest request;
  request.set_name(ToUtf8(actor));
  return Call(connection_, rpc::kGetStacks, request);
}

absl::Status DaemonStub::CancelCall(const v1::CancelCallRequest& request) const {
  return Call(connection_, rpc::kCancelCall, request).status();
}

absl::StatusOr<v1::TraceResponse> DaemonStub::Trace(const Target& graph, uint32_t version,
                                                    uint32_t tracer, bool stop) const {
  auto request = graph.In<v1::TraceRequest>();
  request.set_tracer(tracer);
  request.set_version(version);
  request.set_stop(stop);
  return Call(connection_, rpc::kTrace, request);
}

absl::StatusOr<v1::Cluster> DaemonStub::GetCluster() const {
  ASSIGN_OR_RETURN(const v1::GetClusterResponse response, Call(connection_, rpc::kGetCluster, {}));
  return response.cluster();
}

absl::Status DaemonStub::Ping(std::chrono::milliseconds limit) const {
  return Call(connection_, rpc::kPing, {}, limit).status();
}

absl::Status DaemonStub::Teardown(const Target& graph, bool kill_actors) const {
  auto request = graph.In<v1::TeardownRequest>();
  request.set_kill_actors(kill_actors);
  return CallWithoutCancelling(connection_, rpc::kTeardown, request, IsPingOverdue());
}

absl::Status DaemonStub::KillActor(const Target& actor, bool restart) const {
  auto request = actor.In<v1::KillActorRequest>();
  request.set_restart(restart);
  return CallWithoutCancelling(connection_, rpc::kKillActor, request, IsPingOverdue());
}

bool DaemonStub::IsPingOverdue() const {
  return ping_sent_->load() < Clock::now() - kUnresponsiveAfter;
}

bool DaemonStub::IsUnresponsive() const {
  if (Deadline sent = kNever; !ping_sent_->compare_exchange_strong(sent, Clock::now()))
    return IsPingOverdue();
  const std::shared_ptr<rpc::ClientCall> ping = rpc::ClientCall::Start(
      connection_, rpc::kPing, rpc::kCallLimit, [](const v1::PingResponse& /*response*/) {},
      [sent = ping_sent_](const absl::Status& /*status*/) { *sent = kNever; });
  ping->Write(v1::PingRequest());
  ping->WritesDone();
  return false;
}

}  // namespace daglane::client
