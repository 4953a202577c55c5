#include "daemon/data/sockets.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// If the result is invalid, errno says why.
UniqueFd Bind(SocketAddress address, uint16_t& port) {
  UniqueFd fd(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid()) return fd;
  // A daemon that is restarted must not wait for its old connections to time out.
  SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // Both families keep the port in the same place.
  auto* either = reinterpret_cast<sockaddr_in*>(&address.storage);
  either->sin_port = htons(port);
  if (bind(fd.get(), address.get(), address.size) != 0 || listen(fd.get(), SOMAXCONN) != 0)
    return {};
  getsockname(fd.get(), reinterpret_cast<sockaddr*>(either), &address.size);
  port = ntohs(either->sin_port);
  return fd;
}

}  // namespace

client::Address SocketAddress::ToAddress() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return {.host = host.data(),
          .port = ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port)};
}

bool SocketAddress::IsLoopback() const {
  const std::string host = ToAddress().host;
  return host.starts_with("127.") || host == "::1";
}

absl::StatusOr<std::vector<SocketAddress>> Resolve(const client::Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &first)) {
    return absl::UnavailableError(
        absl::StrCat("cannot look up ", Quote(address.host), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    SocketAddress next{.size = each->ai_addrlen};
    std::memcpy(&next.storage, each->ai_addr, each->ai_addrlen);
    auto same = [&](const SocketAddress& known) {
      return known.ToAddress().host == next.ToAddress().host;
    };
    if (std::ranges::none_of(found, same)) found.push_back(next);
  }
  return found;
}

bool IsLoopback(const client::Address& address) {
  const absl::StatusOr<std::vector<SocketAddress>> found = Resolve(address);
  return found.ok() && std::ranges::all_of(*found, &SocketAddress::IsLoopback);
}

absl::StatusOr<std::vector<UniqueFd>> ListenOn(client::Address& address) {
  const std::string what = "cannot listen on " + address.ToString();
  // As in gRPC, either wildcard stands for both families where there are both.
  const bool has_ipv6 = UniqueFd(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).valid();
  const client::Address wildcard{.host = has_ipv6 ? "::" : "0.0.0.0"};
  ASSIGN_OR_RETURN(const auto places, Resolve(address.is_wildcard() ? wildcard : address));
  std::vector<UniqueFd> sockets;
  for (const SocketAddress& place : places) {
    if (UniqueFd fd = Bind(place, address.port); fd.valid()) {
      sockets.push_back(std::move(fd));
    } else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) {
      return SystemError(what);
    }
  }
  if (sockets.empty()) return BadArgument(what, ": this machine has no such address.");
  return sockets;
}

Async<UniqueFd> Accept(int listener, DescriptorWatch& watch) {
  while (true) {
    co_await Readable(watch);
    UniqueFd socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.valid()) co_return socket;
    // The connection stays queued, so pause rather than spin.
    if (errno == EMFILE || errno == ENFILE) co_await Sleep(std::chrono::milliseconds(50));
  }
}

absl::Status SendBytesAtOnce(int socket, std::span<const std::byte> bytes) {
  if (send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes))
    return absl::OkStatus();
  return absl::UnavailableError(std::strerror(errno));
}

Async<absl::Status> ReceiveBytes(int socket, std::span<std::byte> bytes, Clock::duration patience) {
  DescriptorWatch watch(socket);
  for (const Deadline deadline = Clock::now() + patience; !bytes.empty();) {
    const bool is_in_time = co_await Readable(watch, deadline);
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), 0);
    if (count == 0) co_return absl::UnavailableError("the connection was dropped");
    if (count < 0 && errno != EAGAIN) co_return absl::UnavailableError(std::strerror(errno));
    if (count < 0 && !is_in_time) co_return absl::UnavailableError("nothing answers there");
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  co_return absl::OkStatus();
}

void PrepareForData(int socket) {
  fcntl(socket, F_SETFL, 0);
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

void EndWhenSilent(int socket, std::chrono::milliseconds timeout) {
  // The kernel looks only when a probe is due, and counts those in whole seconds.
  const int interval = std::max(1, static_cast<int>(timeout / std::chrono::seconds(5)));
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(timeout.count() * 7 / 10));
}

}  // namespace daglane::daemon
