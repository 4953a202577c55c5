#include "transport/ipc/control_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"

namespace daglane {
namespace {

// After this come the message, the encoded value, and one byte for each batch of descriptors.
struct FrameHeader {
  uint32_t message_size;
  uint32_t num_fds;
  uint64_t value_size;
};

// The kernel's limit on descriptors in one message.
constexpr size_t kFdsPerBatch = 253;

// One byte with room for a batch of descriptors.
struct FdMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kFdsPerBatch * sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

// Repeats a system call that a signal interrupted.
template <class Call>
absl::StatusOr<size_t> Transfer(Call call) {
  while (true) {
    const ssize_t count = call();
    if (count > 0) return count;
    if (count == 0 || errno == EPIPE || errno == ECONNRESET) {
      return absl::UnavailableError("the other process has gone");
    }
    if (errno != EINTR) return SystemError("cannot talk to the other process");
  }
}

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
  const FrameHeader header{static_cast<uint32_t>(message.size()), static_cast<uint32_t>(fds.size()),
                           EncodedSize(value)};
  const detail::Handle buffer(daglane_allocate(header.value_size));
  if (!buffer)
    return Send(message, ToErrorValue(absl::ResourceExhaustedError("out of memory")), fds);
  Encode(value, detail::Payload<std::byte>(buffer.get()));

  const std::string head = absl::StrCat(
      std::string_view(reinterpret_cast<const char*>(&header), sizeof header), message);
  RETURN_IF_ERROR(SendBytes(head.data(), head.size()));
  RETURN_IF_ERROR(SendBytes(detail::Payload<void>(buffer.get()), header.value_size));
  for (size_t sent = 0; sent < fds.size(); sent += kFdsPerBatch) {
    RETURN_IF_ERROR(SendFds(fds.subspan(sent, std::min(kFdsPerBatch, fds.size() - sent))));
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> ControlSocket::Receive() const {
  FrameHeader header{};
  RETURN_IF_ERROR(ReceiveBytes(&header, sizeof header));
  Frame frame;
  frame.message.resize(header.message_size);
  RETURN_IF_ERROR(ReceiveBytes(frame.message.data(), frame.message.size()));

  const detail::Handle buffer(daglane_allocate(header.value_size));
  if (!buffer) return absl::ResourceExhaustedError("there is no memory for a value that arrived");
  auto* bytes = detail::Payload<std::byte>(buffer.get());
  RETURN_IF_ERROR(ReceiveBytes(bytes, header.value_size));
  ASSIGN_OR_RETURN(frame.value, Decode({bytes, header.value_size}, buffer.get()));

  for (size_t due = 0; due < header.num_fds; due += kFdsPerBatch) {
    RETURN_IF_ERROR(ReceiveFds(frame.fds));
  }
  // The kernel drops descriptors that the receiver has no room for. The stream is still in step.
  if (frame.fds.size() != header.num_fds) {
    frame.fds.clear();
    frame.value = ToErrorValue(absl::ResourceExhaustedError(
        absl::StrCat("cannot take ", header.num_fds, " more descriptors; raise `ulimit -n`")));
  }
  return frame;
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

absl::Status ControlSocket::SendBytes(const void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    ASSIGN_OR_RETURN(const size_t count, Transfer([&] {
                       return send(fd(), static_cast<const char*>(data) + done, size - done,
                                   MSG_NOSIGNAL);
                     }));
    done += count;
  }
  return absl::OkStatus();
}

absl::Status ControlSocket::ReceiveBytes(void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    ASSIGN_OR_RETURN(const size_t count, Transfer([&] {
                       return recv(fd(), static_cast<char*>(data) + done, size - done, 0);
                     }));
    done += count;
  }
  return absl::OkStatus();
}

absl::Status ControlSocket::SendFds(std::span<const int> fds) const {
  FdMessage message;
  message.header.msg_controllen = CMSG_SPACE(fds.size_bytes());
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(fds.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  return Transfer([&] { return sendmsg(fd(), &message.header, MSG_NOSIGNAL); }).status();
}

absl::Status ControlSocket::ReceiveFds(std::vector<UniqueFd>& fds) const {
  FdMessage message;
  RETURN_IF_ERROR(
      Transfer([&] { return recvmsg(fd(), &message.header, MSG_CMSG_CLOEXEC); }).status());
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return absl::OkStatus();
  const auto* received = reinterpret_cast<const int*>(CMSG_DATA(rights));
  for (const int fd : std::span(received, (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int))) {
    fds.emplace_back(fd);
  }
  return absl::OkStatus();
}

}  // namespace daglane
