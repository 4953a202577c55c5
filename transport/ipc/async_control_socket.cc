#include "transport/ipc/async_control_socket.h"

#include <sys/socket.h>

#include <limits>

namespace daglane {
namespace {

// After this many system calls, of about 200 KB each, the loop's other work gets a turn.
constexpr int kStepsPerTurn = 8;

}  // namespace

void AsyncControlSocket::Send(OutgoingFrame frame) {
  outgoing_.push_back(std::move(frame));
  if (outgoing_.size() == 1) SendWhileThereIsRoom();
}

void AsyncControlSocket::FinishSending() {
  outgoing_.clear();
  socket_.FinishSending();
}

void AsyncControlSocket::SendWhileThereIsRoom() {
  for (int steps = 0; steps < kStepsPerTurn && !outgoing_.empty(); ++steps) {
    const absl::StatusOr<FrameProgress> sent =
        outgoing_.front().SendSome(socket_.fd(), MSG_DONTWAIT);
    if (!sent.ok()) {
      outgoing_.clear();
      // If the other end has merely stopped reading, what it has sent can still be received.
      if (!absl::IsUnavailable(sent.status())) socket_.Shutdown();
    } else if (*sent == FrameProgress::kComplete) {
      outgoing_.pop_front();
    } else if (*sent == FrameProgress::kWouldBlock) {
      break;
    }
  }
  if (!outgoing_.empty()) watch_.WhenWritable([this] { SendWhileThereIsRoom(); });
}

Async<absl::StatusOr<Frame>> AsyncControlSocket::Receive() {
  while (ended_.ok()) {
    co_await Readable(watch_);
    absl::StatusOr<std::optional<Frame>> frame = ReceiveSome(kStepsPerTurn);
    ended_ = frame.status();
    if (frame.ok() && frame->has_value()) co_return **std::move(frame);
  }
  co_return ended_;
}

std::optional<Frame> AsyncControlSocket::TryReceive() {
  if (!ended_.ok()) return std::nullopt;
  absl::StatusOr<std::optional<Frame>> frame = ReceiveSome(std::numeric_limits<int>::max());
  ended_ = frame.status();
  return std::move(frame).value_or(std::nullopt);
}

absl::StatusOr<std::optional<Frame>> AsyncControlSocket::ReceiveSome(int most_steps) {
  for (int steps = 0; steps < most_steps; ++steps) {
    ASSIGN_OR_RETURN(const FrameProgress received,
                     incoming_.ReceiveSome(socket_.fd(), MSG_DONTWAIT));
    if (received == FrameProgress::kWouldBlock) break;
    if (received == FrameProgress::kComplete) return std::exchange(incoming_, {}).Decode();
  }
  return std::nullopt;
}

}  // namespace daglane
