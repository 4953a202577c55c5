#include "transport/ipc/frame.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"

namespace daglane {
namespace {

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

// What remains of a frame's header, message and value after the first `done` bytes.
struct RemainingBytes {
  RemainingBytes(FrameHeader& frame, void* message, void* value, size_t done)
      : pieces{{{&frame, sizeof frame}, {message, frame.message_size}, {value, frame.value_size}}} {
    for (iovec& piece : pieces) {
      const size_t skipped = std::min(done, piece.iov_len);
      piece = {static_cast<char*>(piece.iov_base) + skipped, piece.iov_len - skipped};
      done -= skipped;
    }
  }

  std::array<iovec, 3> pieces;
  msghdr header{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
};

size_t BytesIn(const FrameHeader& header) {
  return sizeof header + header.message_size + header.value_size;
}

// Makes a system call, again if a signal interrupts it. Returns its count, or 0 if it would block.
template <class Call>
absl::StatusOr<size_t> Transfer(Call call) {
  while (true) {
    const ssize_t count = call();
    if (count > 0) return count;
    if (count == 0 || errno == EPIPE || errno == ECONNRESET)
      return absl::UnavailableError("the other process has gone");
    if (errno == EAGAIN) return 0;
    if (errno != EINTR) return SystemError("cannot talk to the other process");
  }
}

absl::StatusOr<size_t> SendFds(int socket, std::span<const int> fds, int flags) {
  FdMessage message;
  message.header.msg_controllen = CMSG_SPACE(fds.size_bytes());
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(fds.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  return Transfer([&] { return sendmsg(socket, &message.header, flags | MSG_NOSIGNAL); });
}

absl::StatusOr<size_t> ReceiveFds(int socket, std::vector<UniqueFd>& fds, int flags) {
  FdMessage message;
  ASSIGN_OR_RETURN(const size_t count, Transfer([&] {
                     return recvmsg(socket, &message.header, flags | MSG_CMSG_CLOEXEC);
                   }));
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (count == 0 || rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return count;
  const auto* received = reinterpret_cast<const int*>(CMSG_DATA(rights));
  for (const int fd : std::span(received, (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int)))
    fds.emplace_back(fd);
  return count;
}

// Null for a buffer that has not been allocated yet.
char* BytesOf(const detail::Handle& buffer) {
  return buffer ? detail::Payload<char>(buffer.get()) : nullptr;
}

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> Descriptors::Duplicate() const {
  std::vector<UniqueFd> copies;
  for (const int fd : fds) {
    ASSIGN_OR_RETURN(copies.emplace_back(), DuplicateFd(fd));
  }
  return copies;
}

Descriptors DescriptorsOf(std::shared_ptr<Doorbell> doorbell) {
  return {{doorbell->page_fd(), doorbell->event_fd()}, std::move(doorbell)};
}

Descriptors DescriptorsOf(std::vector<UniqueFd> received) {
  std::vector<int> fds(received.size());
  std::ranges::transform(received, fds.begin(), &UniqueFd::get);
  return {std::move(fds), std::make_shared<std::vector<UniqueFd>>(std::move(received))};
}

OutgoingFrame::OutgoingFrame(std::string message, const Value& value, Descriptors descriptors)
    : message_(std::move(message)), descriptors_(std::move(descriptors)) {
  auto encode = [this](const Value& sent) {
    header_ = {static_cast<uint32_t>(message_.size()),
               static_cast<uint32_t>(descriptors_.fds.size()), EncodedSize(sent)};
    encoded_value_ = detail::Handle(daglane_allocate(header_.value_size));
    if (encoded_value_) Encode(sent, detail::Payload<std::byte>(encoded_value_.get()));
    return static_cast<bool>(encoded_value_);
  };
  if (!encode(value) && !encode(ToErrorValue(absl::ResourceExhaustedError("out of memory"))))
    throw std::bad_alloc();
}

absl::StatusOr<FrameProgress> OutgoingFrame::SendSome(int socket, int flags) {
  size_t count = 0;
  if (bytes_sent_ < BytesIn(header_)) {
    const RemainingBytes rest(header_, message_.data(), BytesOf(encoded_value_), bytes_sent_);
    ASSIGN_OR_RETURN(count,
                     Transfer([&] { return sendmsg(socket, &rest.header, flags | MSG_NOSIGNAL); }));
    bytes_sent_ += count;
  } else {
    const auto batch = std::span(descriptors_.fds)
                           .subspan(fds_sent_, std::min(kFdsPerBatch, header_.num_fds - fds_sent_));
    ASSIGN_OR_RETURN(count, SendFds(socket, batch, flags));
    fds_sent_ += count * batch.size();
  }
  if (count == 0) return FrameProgress::kWouldBlock;
  const bool is_complete = bytes_sent_ == BytesIn(header_) && fds_sent_ == header_.num_fds;
  return is_complete ? FrameProgress::kComplete : FrameProgress::kPartial;
}

absl::StatusOr<FrameProgress> IncomingFrame::ReceiveSome(int socket, int flags) {
  size_t count = 0;
  if (bytes_received_ < sizeof header_) {
    ASSIGN_OR_RETURN(count, Transfer([&] {
                       return recv(socket, reinterpret_cast<char*>(&header_) + bytes_received_,
                                   sizeof header_ - bytes_received_, flags);
                     }));
    bytes_received_ += count;
    if (bytes_received_ == sizeof header_) RETURN_IF_ERROR(Allocate());
  } else if (bytes_received_ < BytesIn(header_)) {
    RemainingBytes rest(header_, BytesOf(message_), BytesOf(encoded_value_), bytes_received_);
    ASSIGN_OR_RETURN(count, Transfer([&] { return recvmsg(socket, &rest.header, flags); }));
    bytes_received_ += count;
  } else {
    ASSIGN_OR_RETURN(count, ReceiveFds(socket, fds_, flags));
    fds_received_ += count * kFdsPerBatch;
  }
  if (count == 0) return FrameProgress::kWouldBlock;
  const bool is_complete =
      encoded_value_ && bytes_received_ == BytesIn(header_) && fds_received_ >= header_.num_fds;
  return is_complete ? FrameProgress::kComplete : FrameProgress::kPartial;
}

absl::Status IncomingFrame::Allocate() {
  message_ = detail::Handle(daglane_allocate(header_.message_size));
  encoded_value_ = detail::Handle(daglane_allocate(header_.value_size));
  if (message_ && encoded_value_) return absl::OkStatus();
  return absl::ResourceExhaustedError("there is no memory for a value that arrived");
}

absl::StatusOr<Frame> IncomingFrame::Decode() && {
  Frame frame{.message = {BytesOf(message_), header_.message_size}};
  // The kernel drops descriptors that the receiver has no room for. The stream is still in step.
  if (fds_.size() != header_.num_fds) {
    frame.value = ToErrorValue(absl::ResourceExhaustedError(
        absl::StrCat("cannot take ", header_.num_fds, " more descriptors; raise `ulimit -n`")));
    return frame;
  }
  auto* bytes = detail::Payload<std::byte>(encoded_value_.get());
  ASSIGN_OR_RETURN(frame.value, daglane::Decode({bytes, header_.value_size}, encoded_value_.get()));
  frame.fds = std::move(fds_);
  return frame;
}

}  // namespace daglane
