#include "transport/nccl/channel.h"

namespace daglane::nccl {
namespace {

using cuda::TheDevice;

class Sender final : public TensorSender {
 public:
  Sender(Rank& rank, int peer, Slots slots) : rank_(rank), peer_(peer), slots_(std::move(slots)) {}

  Value BorrowOnGpu(DType dtype, Dims shape) override {
    absl::StatusOr<std::shared_ptr<Slot>> slot = slots_.Take(TensorBytes(dtype, shape).value());
    if (!slot.ok()) return {};
    const auto lease = Pooled<Lease>::Make(*std::move(slot));
    return cuda::TensorAt(lease->slot()->memory.address(), dtype, shape, lease.object());
  }

  absl::Status Send(std::span<const Tensor> tensors, Announce announce) override {
    const size_t bytes = cuda::PackedSize(tensors);
    std::shared_ptr<Slot> slot;
    const Lease* lease = Pooled<Lease>::Find(cuda::KeeperOfSoleWritable(tensors));
    if (lease != nullptr && slots_.Has(lease->slot())) {
      slot = lease->slot();
      cuda::FreezeIfHeld(tensors[0]);
    } else {
      ASSIGN_OR_RETURN(slot, slots_.Take(bytes));
      RETURN_IF_ERROR(cuda::Pack(tensors, slot->memory.address()));
    }
    RETURN_IF_ERROR(slot->computed.Record(TheDevice().compute));
    RETURN_IF_ERROR(slot->computed.Precede(TheDevice().transfer));
    RETURN_IF_ERROR(announce(rank_.NextTrailer()));
    const absl::Status sent = rank_.Send(peer_, *slot, bytes);
    if (!sent.ok()) rank_.Fail(sent).IgnoreError();
    return absl::OkStatus();
  }

 private:
  Rank& rank_;
  int peer_;
  Slots slots_;
};

class Receiver final : public TensorReceiver {
 public:
  Receiver(Rank& rank, int peer, Slots slots, std::unique_ptr<cuda::PinnedMapping> memory)
      : rank_(rank), peer_(peer), slots_(std::move(slots)), memory_(std::move(memory)) {}

  absl::Status Begin(int64_t note, std::span<const TensorDescription> descriptions) override {
    expected_trailer_ = note;
    const absl::Status posted = Post(descriptions);
    return posted.ok() ? posted : rank_.Fail(posted);
  }

  // If this rank was aborted, it may have skipped the value and still taken the trailer. So the
  // failure is checked after the trailer.
  bool Arrived() const override { return trailer() == expected_trailer_ && !rank_.has_failed(); }

  absl::Status Finish(std::span<const TensorDescription> descriptions,
                      std::vector<Tensor>& tensors) override {
    const auto lease = Pooled<Lease>::Make(std::move(arriving_));
    const Slot& slot = *lease->slot();
    cuda::Unpack(descriptions, slot.memory.address(), lease.object(), /*read_only=*/false, tensors);
    // The transfer has finished, but the driver's memory pool knows that only if the stream waits
    // for its event.
    return slot.transferred.Precede(TheDevice().compute);
  }

 private:
  const std::atomic<int64_t>& trailer() const { return memory_->As<std::atomic<int64_t>>(); }

  absl::Status Post(std::span<const TensorDescription> descriptions) {
    ASSIGN_OR_RETURN(const size_t bytes, cuda::PackedSize(descriptions));
    ASSIGN_OR_RETURN(arriving_, slots_.Take(bytes));
    return rank_.Receive(peer_, *arriving_, bytes, memory_->OnDevice(&trailer()));
  }

  Rank& rank_;
  int peer_;
  Slots slots_;
  // Where each trailer lands.
  std::unique_ptr<cuda::PinnedMapping> memory_;
  int64_t expected_trailer_ = 0;
  std::shared_ptr<Slot> arriving_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Rank& rank, const Route& route) {
  ASSIGN_OR_RETURN(Slots slots, Slots::Create(route, TheDevice().compute));
  return std::make_unique<Sender>(rank, route.peer_rank, std::move(slots));
}

absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Rank& rank, const Route& route) {
  ASSIGN_OR_RETURN(Slots slots, Slots::Create(route, TheDevice().transfer));
  ASSIGN_OR_RETURN(auto memory, cuda::PinnedMapping::Create(sizeof(int64_t)));
  return std::make_unique<Receiver>(rank, route.peer_rank, std::move(slots), std::move(memory));
}

}  // namespace daglane::nccl
