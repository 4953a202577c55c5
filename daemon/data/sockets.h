// TCP sockets for data connections.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <string>
#include <vector>

#include "client/rpc/address.h"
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

// At least one.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const client::Address& address);

// Whether nothing but this machine can reach a listener there.
bool IsLoopback(const client::Address& address);

// One socket for each of the host's addresses that this machine has, all on one port. They do not
// block. If the port is 0, it is set to a free one.
absl::StatusOr<std::vector<UniqueFd>> ListenOn(client::Address& address);

// Makes a connected socket block, and send at once.
void PrepareForData(int socket);

// Makes the kernel end the connection within `timeout` if the other machine falls silent. Only a
// reader may ask this, since it also ends a connection whose other end merely does not read.
void EndWhenSilent(int socket, std::chrono::milliseconds timeout);

}  // namespace daglane::daemon
