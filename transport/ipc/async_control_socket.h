// A control socket on an event loop. Frames go out and come in piece by piece, so a process that
// stops in the middle of one holds up nothing else on the loop.
#pragma once

#include <deque>
#include <optional>

#include "core/async/async.h"
#include "transport/ipc/control_socket.h"

namespace daglane {

// It belongs to the loop on which it was made.
class AsyncControlSocket {
 public:
  explicit AsyncControlSocket(ControlSocket socket)
      : socket_(std::move(socket)), watch_(socket_.fd()) {}

  const ControlSocket& socket() const { return socket_; }

  // Frames are sent in order. If one cannot be, the socket is shut down, so Receive fails too.
  void Send(OutgoingFrame frame);

  // Drops the frames that are waiting to be sent, and ends this direction.
  void FinishSending();

  // One coroutine at a time may call it. It fails once the socket has ended.
  Async<absl::StatusOr<Frame>> Receive();

  // The next frame, if all of it has arrived.
  std::optional<Frame> TryReceive();

 private:
  void SendWhileThereIsRoom();
  // Nothing if the frame is still incomplete after that many system calls.
  absl::StatusOr<std::optional<Frame>> ReceiveSome(int most_steps);

  const ControlSocket socket_;
  DescriptorWatch watch_;
  std::deque<OutgoingFrame> outgoing_;
  IncomingFrame incoming_;
  // Why nothing more can be received.
  absl::Status ended_;
};

}  // namespace daglane
