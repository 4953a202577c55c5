// TCP sockets for data connections.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "client/rpc/address.h"
#include "core/async/async.h"
#include "core/base/file.h"

namespace daglane::daemon {

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  // In numbers.
  client::Address ToAddress() const;
  bool IsLoopback() const;

  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
};

// Returns at least one. It may block on DNS.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const client::Address& address);

// Whether nothing but this machine can reach a listener there.
bool IsLoopback(const client::Address& address);

// One socket for each of the host's addresses that this machine has, all on one port. They do not
// block. If the port is 0, it is set to a free one.
absl::StatusOr<std::vector<UniqueFd>> ListenOn(client::Address& address);

// The next connection to a listener that does not block. The new socket does not block either.
Async<UniqueFd> Accept(int listener, DescriptorWatch& watch);

// These send and receive the fixed-size messages of a handshake. A new socket always has room for
// one of those.
absl::Status SendBytesAtOnce(int socket, std::span<const std::byte> bytes);
Async<absl::Status> ReceiveBytes(int socket, std::span<std::byte> bytes, Clock::duration patience);

template <class Message>
absl::Status SendAtOnce(int socket, const Message& message) {
  return SendBytesAtOnce(socket, std::as_bytes(std::span(&message, 1)));
}
template <class Message>
Async<absl::Status> ReceiveWhole(int socket, Message& message, Clock::duration patience) {
  return ReceiveBytes(socket, std::as_writable_bytes(std::span(&message, 1)), patience);
}

// Makes a connected socket block, and send at once.
void PrepareForData(int socket);

// Makes the kernel end the connection within `timeout` if the other machine falls silent. Only a
// reader may ask this, since it also ends a connection whose other end merely does not read.
void EndWhenSilent(int socket, std::chrono::milliseconds timeout);

}  // namespace daglane::daemon
