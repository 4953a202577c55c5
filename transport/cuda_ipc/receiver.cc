#include <bit>

#include "transport/cuda/memory.h"
#include "transport/cuda_ipc/channel.h"
#include "transport/cuda_ipc/slot_table.h"

namespace daglane::cuda_ipc {
namespace {

absl::Status Damaged() { return absl::InternalError("a slot on the GPU arrived damaged"); }

class Receiver final : public TensorReceiver {
 public:
  explicit Receiver(Route route) : route_(std::move(route)) {}

  absl::Status Connect() override {
    ASSIGN_OR_RETURN(table_, SlotTable::Receive(route_.link, route_.depth));
    blocks_.resize(table_->size());
    return TakeBlocks(route_.depth);
  }

  absl::Status Begin(int64_t note, std::span<const TensorDescription> /*descriptions*/) override {
    note_ = std::bit_cast<Note>(note);
    return note_.slot < table_->size() ? absl::OkStatus() : Damaged();
  }

  bool Arrived() const override { return table_->state(note_.slot).filled == note_.number; }

  absl::Status Finish(std::span<const TensorDescription> descriptions,
                      std::vector<Tensor>& tensors) override {
    const bool may_view = table_->has_spare();
    const absl::Status taken = TakeBlocks(note_.blocks);
    const SharedBlock* block = blocks_[note_.slot].get();
    // The lease ends with this call, unless the tensors view the slot.
    const auto lease = Pooled<Lease>::Make(table_, note_.slot, blocks_[note_.slot], note_.number);
    RETURN_IF_ERROR(taken);
    ASSIGN_OR_RETURN(const size_t bytes, cuda::PackedSize(descriptions));
    if (block == nullptr || bytes > block->size()) return Damaged();
    if (may_view) {
      cuda::Unpack(descriptions, block->address(), lease.object(), note_.shared != 0, tensors);
      return absl::OkStatus();
    }
    CUstream stream = cuda::TheDevice().compute;
    ASSIGN_OR_RETURN(cuda::Buffer buffer, cuda::Buffer::Allocate(bytes, stream));
    const auto copy = Pooled<cuda::Buffer>::Make(std::move(buffer));
    cuda::Unpack(descriptions, copy->address(), copy.object(), /*read_only=*/false, tensors);
    return CUDA_CALL(cuMemcpyDtoDAsync, copy->address(), block->address(), copy->size(), stream);
  }

 private:
  // They are in the socket already.
  absl::Status TakeBlocks(uint32_t total) {
    absl::Status status;
    for (; blocks_taken_ < total; ++blocks_taken_) {
      ASSIGN_OR_RETURN(const Frame frame, route_.link.Receive());
      const auto slot = static_cast<size_t>(frame.value[0].AsInt());
      if (slot >= blocks_.size() || frame.fds.size() != 1) return Damaged();
      absl::StatusOr<std::shared_ptr<SharedBlock>> block =
          SharedBlock::Import(frame.fds[0], frame.value[1].AsInt());
      status.Update(block.status());
      blocks_[slot] = std::move(block).value_or(nullptr);
    }
    return status;
  }

  Route route_;
  std::shared_ptr<SlotTable> table_;
  std::vector<std::shared_ptr<SharedBlock>> blocks_;
  uint32_t blocks_taken_ = 0;
  // Of the value that is arriving.
  Note note_{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Route route) {
  return std::make_unique<Receiver>(std::move(route));
}

}  // namespace daglane::cuda_ipc
