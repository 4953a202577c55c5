#include <algorithm>
#include <cstring>

#include "core/base/status.h"
#include "transport/collective/algorithms.h"

namespace daglane::group {
namespace {

// Each round moves the next piece of every tensor. A rank's message to a node has the pieces for
// the ranks there, one after another, or one piece if they all get the same.
class Exchanging {
 public:
  Exchanging(PeerChannels& peer_channels, const Exchange& exchange)
      : peer_channels_(peer_channels), exchange_(exchange), rank_(peer_channels.rank()) {}

  absl::Status Run() {
    if (const size_t bytes = exchange_.bytes[rank_][rank_]; bytes != 0)
      std::memmove(BytesOf(exchange_.receives[rank_]), BytesOf(exchange_.sends[rank_]), bytes);
    int64_t longest = 0;
    for (const std::span<const int64_t> row : exchange_.bytes)
      longest = std::max(longest, std::ranges::max(row));
    for (; offset_ < longest; offset_ += piece_) {
      for (int step = 1; step <= peer_channels_.num_nodes(); ++step)
        RETURN_IF_ERROR(PostTo((peer_channels_.node() + step) % peer_channels_.num_nodes()));
      for (int step = 1; step < peer_channels_.size(); ++step)
        RETURN_IF_ERROR(TakeFrom((rank_ + step) % peer_channels_.size()));
    }
    return absl::OkStatus();
  }

 private:
  size_t Length(int from, int to) const {
    return from == to ? 0 : std::clamp<int64_t>(exchange_.bytes[from][to] - offset_, 0, piece_);
  }

  // The size of the pieces for those ranks, as one message.
  size_t MessageBytes(int from, std::span<const int> ranks) const {
    size_t bytes = 0;
    for (const int to : ranks)
      bytes = exchange_.is_shared ? std::max(bytes, Length(from, to)) : bytes + Length(from, to);
    return bytes;
  }

  std::byte* PieceFor(int from, int to, const Value& message) const {
    const std::span<const int> earlier =
        peer_channels_.RanksOn(peer_channels_.NodeOf(to)).first(peer_channels_.LocalRankOf(to));
    return BytesOf(message) + (exchange_.is_shared ? 0 : MessageBytes(from, earlier));
  }

  absl::Status PostTo(int node) {
    const size_t bytes = MessageBytes(rank_, peer_channels_.RanksOn(node));
    if (bytes == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(Tensor message, peer_channels_.Blank(node, bytes));
    for (const int to : peer_channels_.RanksOn(node)) {
      if (Length(rank_, to) == 0) continue;
      std::memcpy(PieceFor(rank_, to, message), BytesOf(exchange_.sends[to]) + offset_,
                  Length(rank_, to));
      if (exchange_.is_shared) break;
    }
    return peer_channels_.Post(node, std::move(message));
  }

  absl::Status TakeFrom(int from) {
    const size_t bytes = MessageBytes(from, peer_channels_.RanksOn(peer_channels_.node()));
    if (bytes == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Value message, peer_channels_.Take(from, bytes));
    if (Length(from, rank_) != 0)
      std::memcpy(BytesOf(exchange_.receives[from]) + offset_, PieceFor(from, rank_, message),
                  Length(from, rank_));
    return absl::OkStatus();
  }

  PeerChannels& peer_channels_;
  const Exchange& exchange_;
  const int rank_;
  const int64_t piece_ = static_cast<int64_t>(PieceBytes(peer_channels_));
  int64_t offset_ = 0;
};

}  // namespace

absl::Status RunExchange(PeerChannels& peer_channels, const Exchange& exchange) {
  return Exchanging(peer_channels, exchange).Run();
}

}  // namespace daglane::group
