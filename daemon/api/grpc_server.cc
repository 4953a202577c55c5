#include "daemon/api/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>

#include <filesystem>
#include <limits>
#include <map>
#include <mutex>

#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/api/server_reactor.h"
#include "transport/ipc/control_socket.h"

namespace daglane::daemon {
namespace {

absl::Status CheckSocketPath(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::file_status found = std::filesystem::symlink_status(path, ignored);
  if (!std::filesystem::exists(found)) {
    // Trying it first gives a clearer error than gRPC would.
    RETURN_IF_ERROR(ControlSocket::Listen(path).status());
  } else if (!std::filesystem::is_socket(found)) {
    return absl::AlreadyExistsError(Printable(path) + " exists, and is not a socket");
  } else if (ControlSocket::Connect(path).ok()) {
    return absl::AlreadyExistsError("another daemon is listening on " + Printable(path));
  }
  return absl::OkStatus();
}

// Registers handlers as gRPC's generated code registers methods, with bytes for their messages.
class RawService final : public grpc::Service {
 public:
  void Add(const RpcHandler& handler, const std::string& node, const ServerAuth& auth) {
    using grpc::internal::RpcMethod;
    using Adapter = grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;
    AddMethod(
        new grpc::internal::RpcServiceMethod(handler.path, RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(num_methods_++,
                          new Adapter([handler, node, auth](grpc::CallbackServerContext* context) {
                            return StartCall(*context, handler, node, auth);
                          }));
  }

 private:
  int num_methods_ = 0;
};

class RunningServer final : public GrpcServer {
 public:
  RunningServer(const std::vector<RpcHandler>& handlers, const std::string& node,
                const ServerAuth& auth) {
    static std::once_flag once;
    std::call_once(once, grpc::reflection::InitProtoReflectionServerBuilderPlugin);
    for (const RpcHandler& handler : handlers) {
      const std::string_view path = handler.path;
      services_[path.substr(0, path.rfind('/'))].Add(handler, node, auth);
      if (handler.handle_for_executor != nullptr) open_to_executors_.emplace(path);
    }
  }

  ~RunningServer() override {
    if (server_ != nullptr)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(50));
  }

  bool ListenOnPath(const client::Address& address) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.GrpcTarget(), grpc::InsecureServerCredentials());
    // Here the kernel reports a client's death. Pings would only end the session of one that is
    // paused in a debugger.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, std::numeric_limits<int>::max());
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    // Whoever can connect can run code, so the socket must be private from the moment that it
    // exists.
    const mode_t mask = umask(0177);
    const bool started = Build(builder);
    umask(mask);
    return started;
  }

  bool ListenOnPort(const client::Address& address, const ServerAuth& auth,
                    std::chrono::milliseconds timeout) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.ToString(), CredentialsOf(auth, open_to_executors_));
    client::Keepalive(timeout).ApplyToServer(
        [&](const char* name, int value) { builder.AddChannelArgument(name, value); });
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    return Build(builder);
  }

 private:
  bool Build(grpc::ServerBuilder& builder) {
    for (auto& [name, service] : services_) builder.RegisterService(&service);
    builder.SetMaxReceiveMessageSize(-1);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A client may ping as often as it likes.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    server_ = builder.BuildAndStart();
    return server_ != nullptr;
  }

  std::map<std::string_view, RawService> services_;
  std::set<std::string, std::less<>> open_to_executors_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    const Options& options, const std::vector<RpcHandler>& handlers) {
  const client::Address& address = options.address;
  if (!address.is_tcp()) RETURN_IF_ERROR(CheckSocketPath(address.path));
  auto server = std::make_unique<RunningServer>(handlers, options.node,
                                                address.is_tcp() ? options.auth : ServerAuth());
  if (address.is_tcp() ? server->ListenOnPort(address, options.auth, options.peer_timeout)
                       : server->ListenOnPath(address))
    return server;
  const bool has_tls = address.is_tcp() && !options.auth.key.empty();
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", Printable(address.ToString()),
                   has_tls ? ". Does the key belong to the certificate?" : ""));
}

}  // namespace daglane::daemon
