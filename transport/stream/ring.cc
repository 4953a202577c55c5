#include "transport/stream/ring.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "core/base/status.h"

namespace daglane::stream {
namespace {

// Each end publishes its position at least this often, so that both can copy at the same time.
constexpr size_t kLargestStep = kRingBytes / 4;

// The positions count bytes from the start of the connection.
struct Ring {
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) std::atomic<bool> writer_wants_room;
  std::atomic<bool> reader_wants_arrivals;
  alignas(64) std::array<std::byte, kRingBytes> bytes;
};

struct Layout {
  std::atomic<RingFile::State> state;
  Ring calls;
  Ring results;
};

// A position that the other process has damaged gives wrong bytes, but never a wrong address.
class RingStream final : public ByteStream {
 public:
  RingStream(Mapping mapping, Side side, std::shared_ptr<Doorbell> peer)
      : mapping_(std::move(mapping)),
        layout_(*reinterpret_cast<Layout*>(mapping_.data())),
        out_(side == Side::kCaller ? layout_.calls : layout_.results),
        in_(side == Side::kCaller ? layout_.results : layout_.calls),
        peer_(std::move(peer)) {}

  int socket() const override { return -1; }

  std::optional<size_t> Write(std::span<const iovec> pieces) override {
    if (HasEnded()) return std::nullopt;
    if (write_limit_ - written_ < kLargestStep) write_limit_ = out_.read + kRingBytes;
    const size_t room = std::min(write_limit_ - written_, kLargestStep);
    size_t taken = 0;
    for (const iovec& piece : pieces) {
      const size_t count = std::min(piece.iov_len, room - taken);
      if (count == 0) continue;
      const auto* from = static_cast<const std::byte*>(piece.iov_base);
      const auto [start, first] = Locate(written_ + taken, count);
      std::memcpy(&out_.bytes[start], from, first);
      std::memcpy(out_.bytes.data(), from + first, count - first);
      taken += count;
    }
    if (taken == 0) return 0;
    out_.written = written_ += taken;
    out_.reader_wants_arrivals ? peer_->RingAll() : peer_->Ring();
    return taken;
  }

  std::optional<size_t> Read(std::span<std::byte> buffer) override {
    const bool has_ended = HasEnded();
    const uint64_t unread = in_.written - read_;
    if (unread == 0) return has_ended ? std::nullopt : std::optional<size_t>(0);
    const size_t count = std::min({unread, buffer.size(), kLargestStep});
    const auto [start, first] = Locate(read_, count);
    std::memcpy(buffer.data(), &in_.bytes[start], first);
    std::memcpy(buffer.data() + first, in_.bytes.data(), count - first);
    in_.read = read_ += count;
    // Waking the writer for less than half a ring would cost a system call for each small call.
    if (in_.writer_wants_room && unread - count <= kRingBytes / 2 &&
        in_.writer_wants_room.exchange(false)) {
      peer_->RingAll();
    }
    return count;
  }

  bool AskForRoom() override {
    if (!out_.writer_wants_room.exchange(true)) peer_->RingAll();
    const bool is_full = out_.read + kRingBytes == written_ && !HasEnded();
    // A flag that stayed set would keep the next call of this from waking the reader.
    if (!is_full) out_.writer_wants_room = false;
    return is_full;
  }

  void WakeOnArrival(bool wanted) override {
    if (in_.reader_wants_arrivals != wanted) in_.reader_wants_arrivals = wanted;
  }

  bool TakesNewCalls() const override { return layout_.state == RingFile::State::kOpen; }
  bool IsDelivered() const override { return true; }

 private:
  // Where a range starts in the ring, and how much of it comes before the ring's end.
  static std::pair<size_t, size_t> Locate(uint64_t position, size_t count) {
    const size_t start = position % kRingBytes;
    return {start, std::min(count, kRingBytes - start)};
  }

  bool HasEnded() const { return layout_.state == RingFile::State::kEnded; }

  const Mapping mapping_;
  Layout& layout_;
  Ring& out_;
  Ring& in_;
  const std::shared_ptr<Doorbell> peer_;
  uint64_t written_ = 0;
  // What `written_` may reach before the reader's position must be read again.
  uint64_t write_limit_ = 0;
  uint64_t read_ = 0;
};

}  // namespace

absl::StatusOr<RingFile> RingFile::Create() {
  const size_t size = RoundUpToPages(sizeof(Layout));
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-calls", size));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, size));
  ASSIGN_OR_RETURN(Mapping header,
                   Mapping::Create(file.get(), 0, RoundUpToPages(1), Mapping::Access::kReadWrite));
  return RingFile(std::move(file), std::move(header));
}

void RingFile::SetState(State state) const {
  *reinterpret_cast<std::atomic<State>*>(header_.data()) = state;
}

absl::StatusOr<std::unique_ptr<ByteStream>> OpenRings(const UniqueFd& file, Side side,
                                                      std::shared_ptr<Doorbell> peer) {
  ASSIGN_OR_RETURN(Mapping mapping, Mapping::Create(file.get(), 0, RoundUpToPages(sizeof(Layout)),
                                                    Mapping::Access::kReadWrite));
  return std::make_unique<RingStream>(std::move(mapping), side, std::move(peer));
}

}  // namespace daglane::stream
