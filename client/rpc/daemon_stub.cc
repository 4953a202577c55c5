#include "client/rpc/daemon_stub.h"

#include <future>

#include "client/rpc/grpc_stream.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "daglane/v1/service.grpc.pb.h"

namespace daglane::client {
namespace {

using Stub = v1::Daglane::Stub;

// For calls that wait for constructors, which may be loading a large model.
constexpr std::chrono::hours kStartLimit(1);

template <class Request>
Request Named(std::string_view name) {
  Request request;
  request.set_name(ToUtf8(name));
  return request;
}

template <class Request>
Request Aimed(const Target& target) {
  auto request = Named<Request>(target.name);
  request.set_instance(target.instance);
  request.set_node(target.node);
  return request;
}

}  // namespace

struct DaemonStub::Channel {
  explicit Channel(Connection to) : connection(std::move(to)), stub(connection.channel()) {}

  void Prepare(grpc::ClientContext& context, std::chrono::milliseconds limit) const {
    connection.Prepare(context);
    context.set_deadline(std::chrono::system_clock::now() + limit);
  }

  template <class Request, class Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request,
                                std::chrono::milliseconds limit = std::chrono::seconds(30)) const {
    grpc::ClientContext context;
    Prepare(context, limit);
    Response response;
    RETURN_IF_ERROR(connection.Convert((stub.*method)(&context, request, &response), context));
    return response;
  }

  template <class Request, class Response>
  std::unique_ptr<Stream<Request, Response>> Open(
      std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> (Stub::*method)(
          grpc::ClientContext*)) const {
    return std::make_unique<GrpcStream<Request, Response>>(connection,
                                                           std::bind_front(method, &stub));
  }

  Connection connection;
  // Its calls are thread-safe, though not const.
  mutable Stub stub;
};

DaemonStub::DaemonStub(Connection connection)
    : channel_(std::make_shared<Channel>(std::move(connection))) {}

absl::StatusOr<DaemonStub> DaemonStub::To(std::string_view address, const CredentialFiles& files) {
  ASSIGN_OR_RETURN(Connection connection, Connection::To(address, files));
  return DaemonStub(std::move(connection));
}

const Address& DaemonStub::address() const { return channel_->connection.address(); }

absl::StatusOr<v1::SubmitResponse> DaemonStub::Submit(const v1::SubmitRequest& request) const {
  return channel_->Call(&Stub::Submit, request, kStartLimit);
}

absl::Status DaemonStub::Teardown(const Target& graph, bool kill_actors) const {
  auto request = Aimed<v1::TeardownRequest>(graph);
  request.set_kill_actors(kill_actors);
  return channel_->Call(&Stub::Teardown, request).status();
}

absl::StatusOr<v1::ActorInfo> DaemonStub::CreateActor(const v1::CreateActorRequest& request,
                                                      const Cancelled& cancelled) const {
  grpc::ClientContext context;
  channel_->Prepare(context, kStartLimit);
  v1::CreateActorResponse response;
  const auto finished = std::make_shared<std::promise<grpc::Status>>();
  std::future<grpc::Status> status = finished->get_future();
  channel_->stub.async()->CreateActor(
      &context, &request, &response,
      [finished](grpc::Status result) { finished->set_value(std::move(result)); });
  while (status.wait_for(kCancelCheck) != std::future_status::ready) {
    if (cancelled()) context.TryCancel();
  }
  RETURN_IF_ERROR(channel_->connection.Convert(status.get(), context));
  return response.actor();
}

absl::Status DaemonStub::KillActor(const Target& actor, bool restart) const {
  auto request = Aimed<v1::KillActorRequest>(actor);
  request.set_restart(restart);
  return channel_->Call(&Stub::KillActor, request).status();
}

absl::StatusOr<v1::ListResponse> DaemonStub::List(bool stats) const {
  v1::ListRequest request;
  request.set_stats(stats);
  return channel_->Call(&Stub::List, request);
}

absl::StatusOr<v1::TraceResponse> DaemonStub::Trace(const Target& graph, uint32_t tracer,
                                                    bool stop) const {
  auto request = Aimed<v1::TraceRequest>(graph);
  request.set_tracer(tracer);
  request.set_stop(stop);
  return channel_->Call(&Stub::Trace, request);
}

absl::StatusOr<v1::DescribeResponse> DaemonStub::Describe(std::string_view name) const {
  return channel_->Call(&Stub::Describe, Named<v1::DescribeRequest>(name));
}

absl::StatusOr<v1::GetLogsResponse> DaemonStub::GetLogs(std::string_view name) const {
  return channel_->Call(&Stub::GetLogs, Named<v1::GetLogsRequest>(name));
}

absl::StatusOr<v1::Cluster> DaemonStub::GetCluster() const {
  ASSIGN_OR_RETURN(const v1::GetClusterResponse response, channel_->Call(&Stub::GetCluster, {}));
  return response.cluster();
}

absl::Status DaemonStub::Ping(std::chrono::milliseconds limit) const {
  return channel_->Call(&Stub::Ping, {}, limit).status();
}

absl::StatusOr<std::unique_ptr<SessionStream>> DaemonStub::OpenSession(
    v1::OpenSessionResponse& greeting) const {
  std::unique_ptr<SessionStream> stream = channel_->Open(&Stub::OpenSession);
  if (!stream->Read(&greeting)) return stream->Finish();
  return stream;
}

std::unique_ptr<ExecuteStream> DaemonStub::OpenExecuteStream() const {
  return channel_->Open(&Stub::ExecuteStream);
}

std::unique_ptr<FileStream> DaemonStub::OpenFileStream() const {
  return channel_->Open(&Stub::SendFiles);
}

}  // namespace daglane::client
