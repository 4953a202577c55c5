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
  Reducing(Board& board, const Collective& collective, const Tensor& in, const Tensor& out)
      : board_(board),
        gathers_(!collective.splits()),
        last_(Combination::Of(collective, in.dtype())),
        in_(in),
        out_(BytesOf(out)),
        blocks_(collective.InputBlocks(in)),
        item_(SizeOf(in.dtype())),
        wide_item_(SizeOf(WideType(in.dtype()))),
        // Shares of an all_reduce start on cache lines, so the last may be short or empty.
        share_(gathers_
                   ? (in.num_elements() + (64UL * board.size()) - 1) / (64UL * board.size()) * 64
                   : blocks_.bytes() / item_),
        messages_(board.size()) {}

  absl::Status Run() {
    const size_t piece = std::min(PieceBytes(board_) / item_, share_);
    if (blocks_.count > 1) gathered_ = Tensor::Empty(in_.dtype(), {static_cast<int64_t>(piece)});
    if (board_.num_nodes() > 1)
      partial_ = Tensor::Empty(WideType(in_.dtype()), {static_cast<int64_t>(piece)});
    for (offset_ = 0; offset_ < share_; offset_ += stride_) {
      stride_ = std::min(piece, share_ - offset_);
      RETURN_IF_ERROR(SwapWithinNode());
      if (board_.num_nodes() == 1) {
        CombineHere(board_.rank(), last_, Result(board_.rank()));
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

  Cursor OwnPart(int owner) const {
    return gathers_ ? Cursor(BytesOf(in_) + (Start(owner) * item_))
                    : Cursor(BytesOf(in_), blocks_, owner, offset_ * item_);
  }

  // The rank that reduces a node's parts of a share. On the owner's node it is the owner.
  int AgentOf(int owner, int node) const {
    const std::span<const int> ranks = board_.RanksOn(node);
    return ranks[board_.SeatOf(owner) % ranks.size()];
  }

  // How many of the owners on `node` a rank of another node is the agent for.
  size_t NumCharges(int agent, int node) const {
    return std::ranges::count(board_.RanksOn(node), agent,
                              [&](int owner) { return AgentOf(owner, board_.NodeOf(agent)); });
  }

  // The position of an owner's partial in its agent's message.
  size_t PartialOffset(int owner, int from_node) const {
    return board_.SeatOf(owner) / board_.RanksOn(from_node).size() * stride_ * wide_item_;
  }

  // The message has a place for every share, but those that this rank reduces itself stay
  // untouched.
  absl::Status SwapWithinNode() {
    const std::span<const int> neighbours = board_.RanksOn(board_.node());
    if (neighbours.size() == 1) return absl::OkStatus();
    const size_t bytes = board_.size() * stride_ * item_;
    ASSIGN_OR_RETURN(Tensor message, board_.Blank(board_.node(), bytes));
    for (int owner = 0; owner < board_.size(); ++owner) {
      if (AgentOf(owner, board_.node()) != board_.rank())
        Copy(OwnPart(owner), Cursor(BytesOf(message) + (owner * stride_ * item_)),
             Length(owner) * item_);
    }
    RETURN_IF_ERROR(board_.Post(board_.node(), std::move(message)));
    for (const int rank : neighbours) {
      if (rank == board_.rank()) continue;
      ASSIGN_OR_RETURN(messages_[rank], board_.Take(rank, bytes));
    }
    return absl::OkStatus();
  }

  void CombineHere(int owner, const Combination& how, std::byte* out) const {
    const std::byte* own = OwnPart(owner).Contiguous(Length(owner) * item_);
    if (own == nullptr) {
      Copy(OwnPart(owner), Cursor(BytesOf(gathered_)), Length(owner) * item_);
      own = BytesOf(gathered_);
    }
    Inputs inputs;
    for (const int rank : board_.RanksOn(board_.node()))
      inputs.push_back(
          rank == board_.rank() ? own : BytesOf(messages_[rank]) + (owner * stride_ * item_));
    Combine(how, inputs, Length(owner), out);
  }

  absl::Status PostPartials() {
    const Combination partly{
        .reduce = last_.reduce, .elements = last_.elements, .wide_output = true};
    for (int step = 1; step < board_.num_nodes(); ++step) {
      const int node = (board_.node() + step) % board_.num_nodes();
      const size_t charges = NumCharges(board_.rank(), node);
      if (charges == 0) continue;
      ASSIGN_OR_RETURN(Tensor message, board_.Blank(node, charges * stride_ * wide_item_));
      for (const int owner : board_.RanksOn(node)) {
        if (AgentOf(owner, board_.node()) != board_.rank()) continue;
        std::byte* partial = BytesOf(message) + PartialOffset(owner, board_.node());
        CombineHere(owner, partly, partial);
        std::fill(partial + (Length(owner) * wide_item_), partial + (stride_ * wide_item_),
                  std::byte{0});
      }
      RETURN_IF_ERROR(board_.Post(node, std::move(message)));
    }
    CombineHere(board_.rank(), partly, BytesOf(partial_));
    return absl::OkStatus();
  }

  absl::Status CombinePartials() {
    for (int rank = 0; rank < board_.size(); ++rank) {
      const size_t charges =
          board_.NodeOf(rank) == board_.node() ? 0 : NumCharges(rank, board_.node());
      if (charges == 0) continue;
      ASSIGN_OR_RETURN(messages_[rank], board_.Take(rank, charges * stride_ * wide_item_));
    }
    const int owner = board_.rank();
    Inputs inputs;
    for (int node = 0; node < board_.num_nodes(); ++node) {
      inputs.push_back(node == board_.node()
                           ? BytesOf(partial_)
                           : BytesOf(messages_[AgentOf(owner, node)]) + PartialOffset(owner, node));
    }
    Combination how = last_;
    how.wide_inputs = true;
    Combine(how, inputs, Length(owner), Result(owner));
    return absl::OkStatus();
  }

  absl::Status Gather() {
    if (const size_t bytes = Length(board_.rank()) * item_; bytes != 0) {
      ASSIGN_OR_RETURN(Tensor message, board_.Blank(board_.node(), bytes));
      std::memcpy(BytesOf(message), Result(board_.rank()), bytes);
      RETURN_IF_ERROR(board_.PostToAll(std::move(message)));
    }
    for (int step = 1; step < board_.size(); ++step) {
      const int owner = (board_.rank() + step) % board_.size();
      if (Length(owner) == 0) continue;
      ASSIGN_OR_RETURN(const Value message, board_.Take(owner, Length(owner) * item_));
      std::memcpy(Result(owner), BytesOf(message), Length(owner) * item_);
    }
    return absl::OkStatus();
  }

  Board& board_;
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

absl::Status Reduce(Board& board, const Collective& collective, const Tensor& in,
                    const Tensor& out) {
  return Reducing(board, collective, in, out).Run();
}

}  // namespace daglane::group
