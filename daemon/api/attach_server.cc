#include "daemon/api/attach_server.h"

#include <fcntl.h>

#include "client/rpc/attach_socket.h"
#include "core/value/error_value.h"

namespace daglane::daemon {

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Start(Registry& registry) {
  std::unique_ptr<AttachServer> server(
      new AttachServer(registry, client::AttachSocketPrefix() + RandomId()));
  ASSIGN_OR_RETURN(UniqueFd listener, ControlSocket::Listen(server->name_));
  fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  server->scope_.Spawn(server->AcceptClients(std::move(listener)));
  return server;
}

Async<> AttachServer::AcceptClients(UniqueFd listener) {
  DescriptorWatch watch(listener.get());
  while (true) {
    UniqueFd connection = co_await Accept(listener.get(), watch);
    scope_.Spawn(Serve(std::move(connection)));
  }
}

Async<> AttachServer::Serve(UniqueFd connection) {
  const auto socket = std::make_shared<AsyncControlSocket>(ControlSocket(std::move(connection)));
  const absl::Status served = co_await CatchExceptions(ServeSession(socket));
  if (!served.ok()) socket->Send(OutgoingFrame("", ToErrorValue(served)));
}

// It fails only if the client is refused.
Async<absl::Status> AttachServer::ServeSession(const SocketPtr& socket) {
  CO_ASSIGN_OR_RETURN(const int pid, socket->socket().TrustedPeer());
  CO_ASSIGN_OR_RETURN(const Frame first, co_await socket->Receive());
  internal::Attach request;
  if (!request.ParseFromString(first.message) || request.session().empty())
    co_return Session::Ended();
  CO_RETURN_IF_ERROR(registry_.FindSession(request.session()).status());
  socket->Send(OutgoingFrame(""));

  // A client in another PID namespace cannot be watched, so there only the socket's end counts.
  const absl::StatusOr<UniqueFd> process = WatchProcess(pid);
  std::optional<DescriptorWatch> exit;
  if (process.ok()) exit.emplace(process->get()).WhenReadable([&] { socket->socket().Shutdown(); });
  while (true) {
    const absl::StatusOr<Frame> frame = co_await socket->Receive();
    internal::FeederMessage message;
    if (!frame.ok() || !message.ParseFromString(frame->message)) break;
    Dispatch(message, request.session(), socket);
  }
  registry_.InterruptSession(request.session());
  co_return absl::OkStatus();
}

void AttachServer::Dispatch(const internal::FeederMessage& message, const std::string& session,
                            const SocketPtr& socket) const {
  absl::StatusOr<GraphPtr> graph = registry_.FindGraph(message.graph(), message.instance());
  if (graph.ok() && ((*graph)->client_feeder() == nullptr || (*graph)->session()->id() != session))
    graph = BadArgument("the graph is not this session's to feed.");
  if (graph.ok()) return (*graph)->client_feeder()->OnMessage(message, socket);
  if (message.wants_wiring())
    socket->Send(EndedUpdate(message.instance(), ToErrorValue(graph.status())));
}

}  // namespace daglane::daemon
