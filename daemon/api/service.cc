#include "daemon/api/service.h"

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/graph_file.h"
#include "core/value/error_value.h"
#include "daemon/api/cluster_lookup.h"
#include "daemon/api/execute_request.h"
#include "daemon/api/execute_stream.h"
#include "daemon/api/rpc_wrapper.h"
#include "daemon/coordinator/planner.h"
#include "daglane/v1/service.grpc.pb.h"
#include "scheduler/compile.h"

namespace daglane::daemon {
namespace {

using grpc::ServerContext;
using grpc::ServerReaderWriter;

template <class Request>
absl::StatusOr<client::GraphSource> SourceOf(const Request& request) {
  if (!request.has_graph() && !request.has_graph_file())
    return BadArgument("the request needs a `graph` or a `graph_file`.");
  client::GraphSource source{.def = request.graph()};
  client::ResolvePaths({}, source.def);
  if (request.has_graph_file()) {
    ASSIGN_OR_RETURN(source, client::GraphSource::Load(request.graph_file()));
  }
  scheduler::AddDefaultActor(source.def);
  return source;
}

template <class Message>
absl::Status Assign(Message* out, absl::StatusOr<Message> result) {
  ASSIGN_OR_RETURN(*out, std::move(result));
  return absl::OkStatus();
}

class Service final : public v1::Daglane::Service {
 public:
  Service(Registry& registry, std::string attach_socket)
      : registry_(registry), attach_socket_(std::move(attach_socket)) {}

  grpc::Status Plan(ServerContext* context, const v1::PlanRequest* request,
                    v1::PlanResponse* response) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const client::GraphSource source, SourceOf(*request));
      PeerQuery peer_query(registry_.peers(), caller.reach);
      return source.Locate(Assign(
          response->mutable_plan(),
          request->has_cluster() ? PlanGraph(source.def, registry_.resources(), request->cluster())
                                 : PlanGraph(source.def, registry_.resources(), peer_query)));
    });
  }

  grpc::Status Submit(ServerContext* context, const v1::SubmitRequest* request,
                      v1::SubmitResponse* response) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const client::GraphSource source, SourceOf(*request));
      const absl::StatusOr<GraphPtr> graph = registry_.Submit(source.def, *request, caller);
      if (!graph.ok()) return source.Locate(graph.status());
      response->set_name((*graph)->name());
      response->set_instance((*graph)->instance());
      *response->mutable_plan() = (*graph)->plan();
      return absl::OkStatus();
    });
  }

  grpc::Status Execute(ServerContext* context, const v1::ExecuteRequest* request,
                       v1::ExecuteResponse* response) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      if (request->attachment_size() != 0 || !request->chunk().empty()) {
        return BadArgument("attachments need ExecuteStream.");
      }
      RequestRouter router(registry_, caller.reach);
      PendingRequest pending = PendingRequest::Prepare(router, *request, {});
      pending.Start(caller.cancelled);
      RETURN_IF_ERROR(ToStatus(pending.refusal()));
      if (!pending.Wait(caller.cancelled)) return pending.Cancel(), CallCancelled();
      pending.Respond(*response, nullptr);
      if (std::in_range<int>(response->ByteSizeLong())) return absl::OkStatus();
      response->Clear();
      return absl::ResourceExhaustedError("the outputs exceed 2 GiB, which needs ExecuteStream.");
    });
  }

  grpc::Status ExecuteStream(
      ServerContext* context,
      ServerReaderWriter<v1::ExecuteResponse, v1::ExecuteRequest>* stream) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      RequestRouter router(registry_, caller.reach);
      return ServeExecuteStream(
          router,
          {.read = [stream](v1::ExecuteRequest* request) { return stream->Read(request); },
           .write =
               [stream](const v1::ExecuteResponse& response) { return stream->Write(response); },
           .cancelled = caller.cancelled});
    });
  }

  grpc::Status Teardown(ServerContext* context, const v1::TeardownRequest* request,
                        v1::TeardownResponse* /*response*/) override {
    return Consult(context, [&](ClusterLookup& directory) {
      return directory.Teardown(client::Target::Of(*request), request->kill_actors());
    });
  }

  grpc::Status CreateActor(ServerContext* context, const v1::CreateActorRequest* request,
                           v1::CreateActorResponse* response) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      v1::CreateActorRequest resolved = *request;
      client::ResolvePaths({}, *resolved.mutable_actor());
      return Assign(response->mutable_actor(), registry_.CreateActor(std::move(resolved), caller));
    });
  }

  grpc::Status KillActor(ServerContext* context, const v1::KillActorRequest* request,
                         v1::KillActorResponse* /*response*/) override {
    return Consult(context, [&](ClusterLookup& directory) {
      return directory.KillActor(client::Target::Of(*request), request->restart());
    });
  }

  grpc::Status List(ServerContext* context, const v1::ListRequest* request,
                    v1::ListResponse* response) override {
    return Consult(context, [&](ClusterLookup& directory) {
      *response = directory.List(request->stats());
      return absl::OkStatus();
    });
  }

  grpc::Status Describe(ServerContext* context, const v1::DescribeRequest* request,
                        v1::DescribeResponse* response) override {
    return Consult(context, [&](ClusterLookup& directory) {
      return Assign(response, directory.Describe(request->name()));
    });
  }

  grpc::Status GetLogs(ServerContext* context, const v1::GetLogsRequest* request,
                       v1::GetLogsResponse* response) override {
    return Consult(context, [&](ClusterLookup& directory) {
      return Assign(response, directory.GetLogs(request->name()));
    });
  }

  grpc::Status Trace(ServerContext* context, const v1::TraceRequest* request,
                     v1::TraceResponse* response) override {
    return Consult(context, [&](ClusterLookup& directory) {
      return Assign(response, directory.Trace(client::Target::Of(*request), request->tracer(),
                                              request->stop()));
    });
  }

  grpc::Status GetCluster(ServerContext* context, const v1::GetClusterRequest* /*request*/,
                          v1::GetClusterResponse* response) override {
    return Consult(context, [&](ClusterLookup& directory) {
      *response->mutable_cluster() = directory.GetCluster();
      return absl::OkStatus();
    });
  }

  grpc::Status Ping(ServerContext* /*context*/, const v1::PingRequest* /*request*/,
                    v1::PingResponse* /*response*/) override {
    return grpc::Status::OK;
  }

  grpc::Status SendFiles(
      ServerContext* context,
      ServerReaderWriter<v1::SendFilesResponse, v1::SendFilesRequest>* stream) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      return Within("node " + Quote(registry_.name()) + " cannot take the files",
                    ReceiveFiles(*stream, caller.cancelled));
    });
  }

  grpc::Status OpenSession(
      ServerContext* context,
      ServerReaderWriter<v1::OpenSessionResponse, v1::OpenSessionRequest>* stream) override {
    return Handle(context, registry_, [&](const Caller& /*caller*/) {
      ASSIGN_OR_RETURN(const SessionPtr session,
                       registry_.OpenSession([context] { context->TryCancel(); }));
      std::jthread forwarder;
      const absl::Cleanup close = [&] {
        registry_.CloseSession(session);
        session->echo()->Close();
      };
      v1::OpenSessionResponse greeting;
      greeting.set_session(session->id());
      greeting.set_attach_socket(attach_socket_);
      greeting.set_peer_timeout_seconds(
          std::chrono::duration<double>(registry_.peers().timeout()).count());
      stream->Write(greeting);
      forwarder = std::jthread([stream, echo = session->echo()] {
        while (const std::optional<std::string> lines = echo->Pop()) {
          v1::OpenSessionResponse response;
          response.set_log(*lines);
          stream->Write(response);
        }
      });
      for (v1::OpenSessionRequest ignored; stream->Read(&ignored);) {
      }
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Consult(ServerContext* context,
                       absl::FunctionRef<absl::Status(ClusterLookup&)> body) {
    return Handle(context, registry_, [&](const Caller& caller) {
      ClusterLookup directory(registry_, caller.reach);
      return body(directory);
    });
  }

  absl::Status ReceiveFiles(ServerReaderWriter<v1::SendFilesResponse, v1::SendFilesRequest>& stream,
                            const Cancelled& cancelled) {
    v1::SendFilesRequest request;
    if (!stream.Read(&request)) return CallCancelled();
    ASSIGN_OR_RETURN(const auto delivery, registry_.resources().files().Begin(request, cancelled));
    v1::SendFilesResponse wanted;
    for (const uint32_t position : delivery->missing()) wanted.add_missing(position);
    stream.Write(wanted);
    while (!delivery->complete()) {
      if (!stream.Read(&request)) return BadArgument("the stream ended before the last of them.");
      RETURN_IF_ERROR(delivery->Add(request.chunk()));
    }
    v1::SendFilesResponse stored;
    stored.set_root(delivery->tree().root());
    stream.Write(stored);
    return stream.Read(&request) ? BadArgument("more came than was asked for.") : absl::OkStatus();
  }

  Registry& registry_;
  const std::string attach_socket_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Registry& registry, std::string attach_socket) {
  return std::make_unique<Service>(registry, std::move(attach_socket));
}

}  // namespace daglane::daemon
