#include "client/session.h"

#include <cstdio>

#include "client/rpc/attach_socket.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/value/error_value.h"
#include "daglane/internal/control.pb.h"

namespace daglane::client {

absl::StatusOr<std::shared_ptr<Session>> Session::Open(std::string_view address,
                                                       const CredentialFiles& credentials,
                                                       Logs logs) {
  std::unique_ptr<PrivateDaemon> daemon;
  if (address.empty()) {
    ASSIGN_OR_RETURN(daemon, PrivateDaemon::Start());
  }
  ASSIGN_OR_RETURN(
      DaemonStub rpc,
      DaemonStub::To(daemon ? "unix:" + daemon->socket_path() : std::string(address), credentials));
  v1::OpenSessionResponse greeting;
  ASSIGN_OR_RETURN(std::unique_ptr<SessionStream> stream, rpc.OpenSession(greeting));
  std::shared_ptr<Session> session(
      new Session(std::move(daemon), std::move(rpc), std::move(stream), std::move(greeting)));
  Frame answer;
  if (session->greeting_.attach_socket().starts_with(AttachSocketPrefix()))
    session->attach_socket_ = session->Attach("", answer).value_or(ControlSocket());
  if (logs == Logs::kPrinted) {
    session->printer_ = std::jthread([source = session.get()] {
      while (const std::optional<std::string> lines = source->NextLog())
        std::fwrite(lines->data(), 1, lines->size(), stderr);
    });
  }
  return session;
}

std::optional<std::string> Session::NextLog() {
  if (v1::OpenSessionResponse response; stream_->Read(&response)) return response.log();
  ended_.set_value();
  return std::nullopt;
}

void Session::Close() {
  std::call_once(close_once_, [this] {
    stream_->End();
    ended_.get_future().wait_for(3 * kExitGrace);
    stream_->Cancel();
    daemon_.reset();
  });
}

absl::StatusOr<ControlSocket> Session::Attach(std::string_view graph, Frame& answer) const {
  ASSIGN_OR_RETURN(ControlSocket link, ControlSocket::Connect(greeting_.attach_socket()));
  RETURN_IF_ERROR(link.TrustedPeer().status());
  internal::Attach request;
  request.set_session(id());
  request.set_graph(graph);
  RETURN_IF_ERROR(link.Send(request.SerializeAsString()));
  if (!AwaitReadable(link.fd(), std::chrono::seconds(30))) {
    return absl::UnavailableError("the daemon has stopped answering");
  }
  ASSIGN_OR_RETURN(answer, link.Receive());
  RETURN_IF_ERROR(ToStatus(answer.value));
  return link;
}

}  // namespace daglane::client
