#include "transport/stream/byte_stream.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <array>

#include "core/base/status.h"
#include "transport/stream/ring.h"
#include "transport/tcp/socket.h"
#include "transport/tcp/wire.h"

namespace daglane::stream {
namespace {

constexpr size_t kLongestTlsKey = 64;

// Whoever uses it watches the socket, so there is nobody to wake.
class SocketStream final : public ByteStream {
 public:
  explicit SocketStream(std::unique_ptr<tcp::Socket> socket) : socket_(std::move(socket)) {}

  int socket() const override { return socket_->fd(); }

  std::optional<size_t> Write(std::span<const iovec> pieces) override {
    return CountOf(socket_->Send(pieces));
  }

  std::optional<size_t> Read(std::span<std::byte> buffer) override {
    return CountOf(socket_->Receive(buffer));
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

  const std::unique_ptr<tcp::Socket> socket_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> OpenByteStream(std::vector<UniqueFd> fds, Side side) {
  if (fds.size() == 1 || fds.size() == 2) {
    std::array<char, kLongestTlsKey> key{};
    const ssize_t size = fds.size() == 2 ? pread(fds[1].get(), key.data(), key.size(), 0) : 0;
    if (fds.size() == 2 && size <= 0)
      return absl::InternalError("a connection came without its key");
    ASSIGN_OR_RETURN(std::unique_ptr<tcp::Socket> socket,
                     tcp::Socket::Open(std::move(fds[0]), {key.data(), static_cast<size_t>(size)},
                                       side == Side::kCaller ? tcp::Socket::Role::kClient
                                                             : tcp::Socket::Role::kServer));
    return std::make_unique<SocketStream>(std::move(socket));
  }
  if (fds.size() != 3)
    return absl::InternalError("a connection came with the wrong number of descriptors");
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> peer, Doorbell::Open(fds[1], std::move(fds[2])));
  return OpenRings(fds[0], side, std::move(peer));
}

}  // namespace daglane::stream
