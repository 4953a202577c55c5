#include "daemon/api/attach_server.h"

#include <fcntl.h>

#include "client/rpc/attach_socket.h"
#include "core/value/error_value.h"
#include "daemon/coordinator/graph_connection.h"

namespace daglane::daemon {
namespace {

CallConnection::Notify NotifierOf(std::shared_ptr<AsyncControlSocket> socket, uint64_t connection) {
  return [socket = std::move(socket), connection](internal::CallsState state, const Value& error,
                                                  Descriptors descriptors) {
    internal::DaemonMessage news;
    news.set_connection(connection);
    news.set_calls(state);
    socket->Send(OutgoingFrame(news.SerializeAsString(), error, std::move(descriptors)));
  };
}

}  // namespace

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
  // The client's connections, to actors and to published graphs.
  std::map<uint64_t, AsyncScope> actors;
  std::map<uint64_t, GraphConnection> graphs;
  while (true) {
    absl::StatusOr<Frame> frame = co_await socket->Receive();
    internal::ClientMessage message;
    if (!frame.ok() || !message.ParseFromString(frame->message)) break;
    const uint64_t connection = message.connection();
    if (message.has_feeder()) {
      Dispatch(message.feeder(), request.session(), socket);
    } else if (message.has_connect()) {
      actors[connection].Spawn(ServeCalls(message, *std::move(frame), socket));
    } else if (message.has_connect_graph()) {
      graphs.try_emplace(connection, registry_, message.connect_graph(),
                         NotifierOf(socket, connection));
    } else if (message.disconnect()) {
      actors.erase(connection);
      graphs.erase(connection);
    } else if (const auto found = graphs.find(connection); found != graphs.end()) {
      found->second.OnMessage(message);
    }
  }
  registry_.InterruptSession(request.session());
  co_return absl::OkStatus();
}

Async<> AttachServer::ServeCalls(internal::ClientMessage request, Frame frame, SocketPtr socket) {
  const CallConnection::Notify notify = NotifierOf(std::move(socket), request.connection());
  if (IsError(frame.value)) co_return notify(internal::CALLS_ENDED, frame.value, {});
  co_await registry_.calls().ServeClient(request.connect(), DescriptorsOf(std::move(frame.fds)),
                                         notify);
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
