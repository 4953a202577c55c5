// The frames of a control socket: a message, a value and descriptors. They are sent and received
// one system call at a time, so the same code serves a thread that blocks and an event loop.
#pragma once

#include <daglane/value.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "transport/ipc/doorbell.h"

namespace daglane {

struct Frame {
  std::string message;
  Value value;
  std::vector<UniqueFd> fds;
};

// Descriptors to send, and whatever keeps them open until they have been sent.
struct Descriptors {
  // What a frame's receiver would get, for a receiver in this process.
  absl::StatusOr<std::vector<UniqueFd>> Duplicate() const;

  std::vector<int> fds;
  std::shared_ptr<const void> keeper;
};

// Those that Doorbell::Open takes. The doorbell must be one that this process created.
Descriptors DescriptorsOf(std::shared_ptr<Doorbell> doorbell);
// For passing on those that a frame has brought.
Descriptors DescriptorsOf(std::vector<UniqueFd> received);

// The result of one step. Once the other process has gone, a step fails with kUnavailable.
enum class FrameProgress { kComplete, kPartial, kWouldBlock };

// On the socket, this is followed by the message, the encoded value, and one byte for each batch of
// descriptors.
struct FrameHeader {
  uint32_t message_size;
  uint32_t num_fds;
  uint64_t value_size;
};

class OutgoingFrame {
 public:
  // Copies the value. If there is no memory for that, an error value is sent in its place.
  explicit OutgoingFrame(std::string message, const Value& value = {},
                         Descriptors descriptors = {});

  // `flags` is 0 or MSG_DONTWAIT.
  absl::StatusOr<FrameProgress> SendSome(int socket, int flags);

 private:
  FrameHeader header_{};
  std::string message_;
  detail::Handle encoded_value_;
  Descriptors descriptors_;
  size_t bytes_sent_ = 0;
  size_t fds_sent_ = 0;
};

class IncomingFrame {
 public:
  // `flags` is 0 or MSG_DONTWAIT.
  absl::StatusOr<FrameProgress> ReceiveSome(int socket, int flags);

  // Requires that it is complete.
  absl::StatusOr<Frame> Decode() &&;

 private:
  absl::Status Allocate();

  FrameHeader header_{};
  detail::Handle message_;
  detail::Handle encoded_value_;
  std::vector<UniqueFd> fds_;
  size_t bytes_received_ = 0;
  // This counts whole batches, even if the kernel has dropped some of their descriptors.
  size_t fds_received_ = 0;
};

}  // namespace daglane
