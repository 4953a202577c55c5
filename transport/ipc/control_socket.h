// A Unix socket that carries frames: a message, a value and descriptors. It is for control, where
// a system call for each frame does not matter.
#pragma once

#include <daglane/value.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transport/ipc/frame.h"

namespace daglane {

// Calls block. One thread may send while another receives. Once the other end has gone, they fail
// with kUnavailable.
class ControlSocket {
 public:
  ControlSocket() = default;
  explicit ControlSocket(UniqueFd socket) : socket_(std::move(socket)) {}

  static absl::StatusOr<std::pair<ControlSocket, ControlSocket>> Pair();

  // A name that starts with '@' is in the abstract namespace; any other is a path.
  static absl::StatusOr<ControlSocket> Connect(std::string_view name);
  static absl::StatusOr<UniqueFd> Listen(std::string_view name);

  absl::Status Send(std::string_view message, const Value& value = {},
                    std::span<const int> fds = {}) const;
  absl::StatusOr<Frame> Receive() const;

  // Ends this direction. The other end receives what was sent, and then the end of the stream.
  void FinishSending() const;
  // Ends both directions, and with them any call that another thread is making.
  void Shutdown() const;

  // The process at the other end, which must belong to this user or to root. It is 0 if that
  // process is outside this PID namespace.
  absl::StatusOr<int> TrustedPeer() const;

  int fd() const { return socket_.get(); }

 private:
  UniqueFd socket_;
};

}  // namespace daglane
