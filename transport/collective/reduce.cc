#include <algorithm>

#include "core/base/status.h"
#include "core/ops/elementwise_reduce.h"
#include "transport/collective/algorithms.h"
#include "transport/collective/block_cursor.h"

namespace daglane::group {
namespace {

// Each round takes one piece of every share. Sizes here count elements.
class Reducing {
 public:
  Reducing(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
           const Tensor& out)
      : peer_channels_(peer_channels),
        gathers_(!collective.splits()),
        last_(Combination::Of(collective, in.dtype())),
        in_(in),
        out_(BytesOf(out)),
        blocks_(collective.InputBlocks(in)),
        item_(SizeOf(in.dtype())),
        wide_item_(SizeOf(WideType(in.dtype()))),
        // Shares of an all_reduce start on cache lines, so the last may be short or empty.
        share_(gathers_ ? (in.num_elements() + (64UL * peer_channels.size()) - 1) /
                              (64UL * peer_channels.size()) * 64
                        : blocks_.bytes() / item_),
        messages_(peer_channels.size()) {}

  absl::Status Run() {
    const size_t piece = std::min(PieceBytes(peer_channels_) / item_, share_);
    if (blocks_.count > 1) gathered_ = Tensor::Empty(in_.dtype(), {static_cast<int64_t>(piece)});
    if (peer_channels_.num_nodes() > 1)
      partial_ = Tensor::Empty(WideType(in_.dtype()), {static_cast<int64_t>(piece)});
    for (offset_ = 0; offset_ < share_; offset_ += stride_) {
      stride_ = std::min(piece, share_ - offset_);
      RETURN_IF_ERROR(SwapWithinNode());
      if (peer_channels_.num_nodes() == 1) {
        CombineHere(peer_channels_.rank(), last_, Result(peer_channels_.rank()));
      } else {
        RETURN_IF_ERROR(PostPartials());
        RETURN_IF_ERROR(CombinePartials());
      }
      std::ranges::fill(messages_, Value());
      if (gathers_) RETURN_IF_ERROR(Gather());
    }
    return absl::OkStatus();
  }

 private:
  using Inputs = absl::InlinedVector<const std::byte*, 16>;

  size_t Start(int owner) const { return std::min((owner * share_) + offset_, in_.num_elements()); }
  size_t Length(int owner) const {
    return gathers_ ? std::min(stride_, in_.num_elements() - Start(owner)) : stride_;
  }
  std::byte* Result(int owner) const {
    return out_ + ((gathers_ ? Start(owner) : offset_) * item_);
  }

  BlockCursor OwnPart(int owner) const {
    return gathers_ ? BlockCursor(BytesOf(in_) + (Start(owner) * item_))
                    : BlockCursor(BytesOf(in_), blocks_, owner, offset_ * item_);
  }

  // The rank that reduces a node's parts of a share. On the owner's node it is the owner.
  int AgentOf(int owner, int node) const {
    const std::span<const int> ranks = peer_channels_.RanksOn(node);
    return ranks[peer_channels_.LocalRankOf(owner) % ranks.size()];
  }

  // How many of the owners on `node` a rank of another node is the agent for.
  size_t NumCharges(int agent, int node) const {
    return std::ranges::count(peer_channels_.RanksOn(node), agent, [&](int owner) {
      return AgentOf(owner, peer_channels_.NodeOf(agent));
    });
  }

  // The position of an owner's partial in its agent's message.
  size_t PartialOffset(int owner, int from_node) const {
    return peer_channels_.LocalRankOf(owner) / peer_channels_.RanksOn(from_node).size() * stride_ *
           wide_item_;
  }

  // The message has a place for every share, but those that this rank reduces itself stay
  // untouched.
  absl::Status SwapWithinNode() {
    const std::span<const int> neighbours = peer_channels_.RanksOn(peer_channels_.node());
    if (neighbours.size() == 1) return absl::OkStatus();
    const size_t bytes = peer_channels_.size() * stride_ * item_;
    ASSIGN_OR_RETURN(Tensor message, peer_channels_.Blank(peer_channels_.node(), bytes));
    for (int owner = 0; owner < peer_channels_.size(); ++owner) {
      if (AgentOf(owner, peer_channels_.node()) != peer_channels_.rank())
        Copy(OwnPart(owner), BlockCursor(BytesOf(message) + (owner * stride_ * item_)),
             Length(owner) * item_);
    }
    RETURN_IF_ERROR(peer_channels_.Post(peer_channels_.node(), std::move(message)));
    for (const int rank : neighbours) {
      if (rank == peer_channels_.rank()) continue;
      ASSIGN_OR_RETURN(messages_[rank], peer_channels_.Take(rank, bytes));
    }
    return absl::OkStatus();
  }

  void CombineHere(int owner, const Combination& how, std::byte* out) const {
    const std::byte* own = OwnPart(owner).Contiguous(Length(owner) * item_);
    if (own == nullptr) {
      Copy(OwnPart(owner), BlockCursor(BytesOf(gathered_)), Length(owner) * item_);
      own = BytesOf(gathered_);
    }
    Inputs inputs;
    for (const int rank : peer_channels_.RanksOn(peer_channels_.node()))
      inputs.push_back(rank == peer_channels_.rank()
                           ? own
                           : BytesOf(messages_[rank]) + (owner * stride_ * item_));
    Combine(how, inputs, Length(owner), out);
  }

  absl::Status PostPartials() {
    const Combination partly{
        .reduce = last_.reduce, .elements = last_.elements, .wide_output = true};
    for (int step = 1; step < peer_channels_.num_nodes(); ++step) {
      const int node = (peer_channels_.node() + step) % peer_channels_.num_nodes();
      const size_t charges = NumCharges(peer_channels_.rank(), node);
      if (charges == 0) continue;
      ASSIGN_OR_RETURN(Tensor message, peer_channels_.Blank(node, charges * stride_ * wide_item_));
      for (const int owner : peer_channels_.RanksOn(node)) {
        if (AgentOf(owner, peer_channels_.node()) != peer_channels_.rank()) continue;
        std::byte* partial = BytesOf(message) + PartialOffset(owner, peer_channels_.node());
        CombineHere(owner, partly, partial);
        std::fill(partial + (Length(owner) * wide_item_), partial + (stride_ * wide_item_),
                  std::byte{0});
      }
      RETURN_IF_ERROR(peer_channels_.Post(node, std::move(message)));
    }
    CombineHere(peer_channels_.rank(), partly, BytesOf(partial_));
    return absl::OkStatus();
  }

  absl::Status CombinePartials() {
    for (int rank = 0; rank < peer_channels_.size(); ++rank) {
      const size_t charges = peer_channels_.NodeOf(rank) == peer_channels_.node()
                                 ? 0
                                 : NumCharges(rank, peer_channels_.node());
      if (charges == 0) continue;
      ASSIGN_OR_RETURN(messages_[rank], peer_channels_.Take(rank, charges * stride_ * wide_item_));
    }
    const int owner = peer_channels_.rank();
    Inputs inputs;
    for (int node = 0; node < peer_channels_.num_nodes(); ++node) {
      inputs.push_back(node == peer_channels_.node()
                           ? BytesOf(partial_)
                           : BytesOf(messages_[AgentOf(owner, node)]) + PartialOffset(owner, node));
    }
    Combination how = last_;
    how.wide_inputs = true;
    Combine(how, inputs, Length(owner), Result(owner));
    return absl::OkStatus();
  }

  absl::Status Gather() {
    if (const size_t bytes = Length(peer_channels_.rank()) * item_; bytes != 0) {
      ASSIGN_OR_RETURN(Tensor message, peer_channels_.Blank(peer_channels_.node(), bytes));
      std::memcpy(BytesOf(message), Result(peer_channels_.rank()), bytes);
      RETURN_IF_ERROR(peer_channels_.PostToAll(std::move(message)));
    }
    for (int step = 1; step < peer_channels_.size(); ++step) {
      const int owner = (peer_channels_.rank() + step) % peer_channels_.size();
      if (Length(owner) == 0) continue;
      ASSIGN_OR_RETURN(const Value message, peer_channels_.Take(owner, Length(owner) * item_));
      std::memcpy(Result(owner), BytesOf(message), Length(owner) * item_);
    }
    return absl::OkStatus();
  }

  PeerChannels& peer_channels_;
  const bool gathers_;
  const Combination last_;
  const Tensor& in_;
  std::byte* const out_;
  const Blocks blocks_;
  const size_t item_;
  const size_t wide_item_;
  const size_t share_;
  // Where this round's pieces start in their shares, and the length of a full one.
  size_t offset_ = 0;
  size_t stride_ = 0;
  // By rank.
  absl::InlinedVector<Value, 8> messages_;
  // Room for one piece: of this rank's input where that has gaps, and of this node's partial
  // result.
  Tensor gathered_;
  Tensor partial_;
};

}  // namespace

absl::Status Reduce(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
                    const Tensor& out) {
  return Reducing(peer_channels, collective, in, out).Run();
}

}  // namespace daglane::group
