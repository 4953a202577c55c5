#include "transport/tcp/socket.h"

#include <sys/socket.h>

#include "transport/tcp/tls_socket.h"

namespace daglane::tcp {

absl::StatusOr<std::unique_ptr<Socket>> Socket::Open(UniqueFd fd, std::string_view tls_key,
                                                     Role role) {
  if (tls_key.empty()) return std::make_unique<Socket>(std::move(fd));
  return OpenTlsSocket(std::move(fd), tls_key, role);
}

ssize_t Socket::Send(std::span<const iovec> pieces) {
  const msghdr message{.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
  return sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t Socket::Receive(std::span<std::byte> buffer) {
  return recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
}

}  // namespace daglane::tcp
