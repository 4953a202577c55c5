// A data connection under TLS 1.3, from OpenSSL.
//
// The state of a TLS session cannot be handed from one process to another, so the two processes
// that use the connection make the handshake. They authenticate each other with a pre-shared key,
// which their daemons have derived from a secret that they exchanged under their certificates. So
// no worker or client ever holds a node's private key.
//
// The client's first Send and the server's first Receive make the handshake. A record that fails
// its check ends the connection, which the daemons then report.
#pragma once

#include "transport/tcp/socket.h"

namespace daglane::tcp {

absl::StatusOr<std::unique_ptr<Socket>> OpenTlsSocket(UniqueFd fd, std::string_view key,
                                                      Socket::Role role);

}  // namespace daglane::tcp
