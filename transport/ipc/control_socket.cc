#include "transport/ipc/control_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "core/base/status.h"

namespace daglane {
namespace {

// Makes a socket, and calls bind or connect on it.
template <class Call>
absl::StatusOr<UniqueFd> SocketAt(std::string_view name, std::string_view what, Call call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) {
    return BadArgument(what, ": a socket's path may have at most 107 bytes");
  }
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), what));
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  if (call(fd.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) return SystemError(what);
  return fd;
}

}  // namespace

absl::StatusOr<std::pair<ControlSocket, ControlSocket>> ControlSocket::Pair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return SystemError("cannot create a socket pair");
  }
  return std::pair(ControlSocket(UniqueFd(fds[0])), ControlSocket(UniqueFd(fds[1])));
}

absl::StatusOr<ControlSocket> ControlSocket::Connect(std::string_view name) {
  ASSIGN_OR_RETURN(UniqueFd fd, SocketAt(name, absl::StrCat("cannot connect to ", name), connect));
  return ControlSocket(std::move(fd));
}

absl::StatusOr<UniqueFd> ControlSocket::Listen(std::string_view name) {
  const std::string what = absl::StrCat("cannot listen on ", name);
  ASSIGN_OR_RETURN(UniqueFd fd, SocketAt(name, what, bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return SystemError(what);
  return fd;
}

absl::Status ControlSocket::Send(std::string_view message, const Value& value,
                                 std::span<const int> fds) const {
  OutgoingFrame frame(std::string(message), value, {.fds = {fds.begin(), fds.end()}});
  while (true) {
    ASSIGN_OR_RETURN(const FrameProgress progress, frame.SendSome(fd(), 0));
    if (progress == FrameProgress::kComplete) return absl::OkStatus();
  }
}

absl::StatusOr<Frame> ControlSocket::Receive() const {
  IncomingFrame frame;
  while (true) {
    ASSIGN_OR_RETURN(const FrameProgress progress, frame.ReceiveSome(fd(), 0));
    if (progress == FrameProgress::kComplete) return std::move(frame).Decode();
  }
}

void ControlSocket::FinishSending() const { shutdown(fd(), SHUT_WR); }

void ControlSocket::Shutdown() const { shutdown(fd(), SHUT_RDWR); }

absl::StatusOr<int> ControlSocket::TrustedPeer() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return SystemError("cannot identify the other process");
  }
  if (peer.uid != geteuid() && peer.uid != 0) {
    return absl::PermissionDeniedError("the other process belongs to another user");
  }
  return peer.pid;
}

}  // namespace daglane
