#include "transport/stream/byte_stream.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "core/base/status.h"
#include "transport/stream/ring.h"
#include "transport/tcp/wire.h"

namespace daglane::stream {
namespace {

// Whoever uses it watches the socket, so there is nobody to wake.
class SocketStream final : public ByteStream {
 public:
  explicit SocketStream(UniqueFd socket) : socket_(std::move(socket)) {}

  int socket() const override { return socket_.get(); }

  std::optional<size_t> Write(std::span<const iovec> pieces) override {
    const msghdr message{.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
    return CountOf(sendmsg(socket(), &message, MSG_DONTWAIT | MSG_NOSIGNAL));
  }

  std::optional<size_t> Read(std::span<std::byte> buffer) override {
    return CountOf(recv(socket(), buffer.data(), buffer.size(), MSG_DONTWAIT));
  }

  bool AskForRoom() override { return true; }
  void WakeOnArrival(bool /*wanted*/) override {}

  bool TakesNewCalls() const override {
    pollfd hangup{.fd = socket(), .events = POLLRDHUP};
    return poll(&hangup, 1, 0) != 1;
  }

  bool IsDelivered() const override {
    int unacknowledged = 0;
    return ioctl(socket(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0;
  }

 private:
  static std::optional<size_t> CountOf(ssize_t result) {
    if (!tcp::StillOpen(result)) return std::nullopt;
    return std::max<ssize_t>(result, 0);
  }

  const UniqueFd socket_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> OpenByteStream(std::vector<UniqueFd> fds, Side side) {
  if (fds.size() == 1) return std::make_unique<SocketStream>(std::move(fds[0]));
  if (fds.size() != 3)
    return absl::InternalError("a connection came with the wrong number of descriptors");
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> peer, Doorbell::Open(fds[1], std::move(fds[2])));
  return OpenRings(fds[0], side, std::move(peer));
}

}  // namespace daglane::stream
