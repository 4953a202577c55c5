#include <algorithm>

#include "core/base/status.h"
#include "core/ops/elementwise_reduce.h"
#include "transport/collective/algorithms.h"
#include "transport/collective/block_cursor.h"

namespace daglane::group {
namespace {

// Where rank `to` finds its part of an input, and where it puts that of rank `from`.
struct Places {
  Places(const Collective& what, const Tensor& in, const Tensor& out)
      : collective(what),
        in_blocks(what.InputBlocks(in)),
        out_blocks(what.OutputBlocks(out)),
        out_bytes(BytesOf(out)) {}

  BlockCursor PartFor(int to, std::byte* input, size_t offset) const {
    return {input, in_blocks, collective.splits() ? static_cast<size_t>(to) : 0, offset};
  }
  BlockCursor PlaceOf(int from, size_t offset) const {
    return {out_bytes, out_blocks, collective.joins() ? static_cast<size_t>(from) : 0, offset};
  }

  void ClearIfUnpaired(int rank) const {
    if (collective.op == CollectiveOp::kPermute && collective.sources[rank] == Collective::kNobody)
      std::memset(out_bytes, 0, out_blocks.bytes());
  }

  const Collective& collective;
  Blocks in_blocks;
  Blocks out_blocks;
  std::byte* out_bytes;
};

// A message has one piece, or if the input is split, one for each rank on its node.
class Mover {
 public:
  Mover(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
        const Tensor& out)
      : peer_channels_(peer_channels),
        collective_(collective),
        places_(collective, in, out),
        in_(BytesOf(in)) {}

  absl::Status Run() {
    const int rank = peer_channels_.rank();
    const size_t total = places_.in_blocks.bytes();
    places_.ClearIfUnpaired(rank);
    for (offset_ = 0; offset_ < total; offset_ += length_) {
      length_ = std::min(PieceBytes(peer_channels_), total - offset_);
      for (int step = 1; step <= peer_channels_.num_nodes(); ++step)
        RETURN_IF_ERROR(PostTo((peer_channels_.node() + step) % peer_channels_.num_nodes()));
      if (collective_.Flows(rank, rank))
        Copy(places_.PartFor(rank, in_, offset_), places_.PlaceOf(rank, offset_), length_);
      for (int step = 1; step < peer_channels_.size(); ++step)
        RETURN_IF_ERROR(TakeFrom((rank + step) % peer_channels_.size()));
    }
    return absl::OkStatus();
  }

 private:
  bool Posts(int from, int node) const {
    return std::ranges::any_of(peer_channels_.RanksOn(node),
                               [&](int to) { return to != from && collective_.Flows(from, to); });
  }

  size_t MessageBytes(int node) const {
    return length_ * (collective_.splits() ? peer_channels_.RanksOn(node).size() : 1);
  }

  BlockCursor PieceFor(int to, const Value& message) const {
    return BlockCursor(BytesOf(message) +
                       (collective_.splits() ? peer_channels_.LocalRankOf(to) * length_ : 0));
  }

  absl::Status PostTo(int node) {
    if (!Posts(peer_channels_.rank(), node)) return absl::OkStatus();
    ASSIGN_OR_RETURN(Tensor message, peer_channels_.Blank(node, MessageBytes(node)));
    for (const int to : peer_channels_.RanksOn(node)) {
      if (to == peer_channels_.rank()) continue;
      Copy(places_.PartFor(to, in_, offset_), PieceFor(to, message), length_);
      if (!collective_.splits()) break;
    }
    return peer_channels_.Post(node, std::move(message));
  }

  absl::Status TakeFrom(int from) {
    if (!Posts(from, peer_channels_.node())) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Value message,
                     peer_channels_.Take(from, MessageBytes(peer_channels_.node())));
    if (collective_.Flows(from, peer_channels_.rank()))
      Copy(PieceFor(peer_channels_.rank(), message), places_.PlaceOf(from, offset_), length_);
    return absl::OkStatus();
  }

  PeerChannels& peer_channels_;
  const Collective& collective_;
  const Places places_;
  std::byte* in_;
  // Of this round's piece, within each block.
  size_t offset_ = 0;
  size_t length_ = 0;
};

}  // namespace

absl::Status Move(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
                  const Tensor& out) {
  return Mover(peer_channels, collective, in, out).Run();
}

void RunOnInputs(const Collective& collective, int rank, std::span<std::byte* const> inputs,
                 const Tensor& in, const Tensor& out) {
  const Places places(collective, in, out);
  const Blocks& blocks = places.in_blocks;
  if (!collective.reduces()) {
    places.ClearIfUnpaired(rank);
    for (int from = 0; from < collective.size; ++from) {
      if (collective.Flows(from, rank))
        Copy(places.PartFor(rank, inputs[from], 0), places.PlaceOf(from, 0), blocks.bytes());
    }
    return;
  }
  absl::InlinedVector<const std::byte*, 16> runs(inputs.size());
  for (size_t offset = 0; offset < blocks.bytes(); offset += blocks.run) {
    std::ranges::transform(inputs, runs.begin(), [&](std::byte* input) {
      return places.PartFor(rank, input, offset).Contiguous(blocks.run);
    });
    Combine(Combination::Of(collective, in.dtype()), runs, blocks.run / SizeOf(in.dtype()),
            BytesOf(out) + offset);
  }
}

}  // namespace daglane::group
