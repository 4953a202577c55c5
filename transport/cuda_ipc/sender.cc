#include <bit>

#include "transport/cuda/memory.h"
#include "transport/cuda_ipc/channel.h"
#include "transport/cuda_ipc/slot_table.h"

namespace daglane::cuda_ipc {
namespace {

class Sender final : public TensorSender {
 public:
  Sender(Route route, std::shared_ptr<SlotTable> table)
      : route_(std::move(route)), table_(std::move(table)), slots_(table_->size()) {}

  absl::Status AllocateSlots() {
    for (int slot = 0; slot < route_.depth; ++slot) RETURN_IF_ERROR(Renew(slot, route_.slot_bytes));
    return absl::OkStatus();
  }

  bool Writable() override { return FindSlot(); }

  Value BorrowOnGpu(DType dtype, Dims shape) override {
    const uint32_t promised = std::exchange(free_, kNoSlot);
    if (!table_->has_spare() || !FindSlot() || !Prepare(TensorBytes(dtype, shape).value()).ok()) {
      free_ = promised;
      return {};
    }
    const uint32_t slot = Take();
    const auto lease = Pooled<Lease>::Make(table_, slot, slots_[slot].block);
    return cuda::TensorAt(slots_[slot].block->address(), dtype, shape, lease.object());
  }

  absl::Status Send(std::span<const Tensor> tensors, Announce announce) override {
    Lease* lease = Pooled<Lease>::Find(cuda::KeeperOfSoleWritable(tensors));
    if (lease != nullptr && lease->table() == table_.get()) {
      const bool held = cuda::FreezeIfHeld(tensors[0]);
      if (held) {
        ++table_->state(lease->slot()).holders;
      } else {
        lease->Surrender();
      }
      return HandOver(lease->slot(), held, announce);
    }
    FindSlot();
    RETURN_IF_ERROR(Prepare(cuda::PackedSize(tensors)));
    RETURN_IF_ERROR(cuda::Pack(tensors, slots_[free_].block->address()));
    return HandOver(Take(), /*shared=*/false, announce);
  }

 private:
  static constexpr uint32_t kNoSlot = ~uint32_t{0};

  struct Slot {
    // A spare slot has none until it is needed.
    std::shared_ptr<SharedBlock> block;
    // The latest value that the reader got in it.
    uint32_t number = 0;
  };

  // Finds the lowest free slot, so that few grow. A spare one is taken only when all the others are
  // held, and not while the reader's stream is about to finish with one. A tensor that is already
  // in a borrowed slot must not wait for that, and sending it leaves the spare unused.
  bool FindSlot() {
    bool one_is_emptying = false;
    for (uint32_t slot = 0; slot < table_->size(); ++slot) {
      const SlotState& state = table_->state(slot);
      if (state.holders != 0) continue;
      if (state.emptied != slots_[slot].number) {
        one_is_emptying = true;
      } else if (slots_[slot].block != nullptr || !one_is_emptying || table_->has_lease()) {
        free_ = slot;
        break;
      }
    }
    return free_ != kNoSlot;
  }

  // Makes room for that much in the free slot.
  absl::Status Prepare(size_t bytes) {
    const SharedBlock* block = slots_[free_].block.get();
    if (block != nullptr && block->size() >= bytes) return absl::OkStatus();
    return Renew(free_, cuda::GrownSize(block != nullptr ? block->size() : 0, bytes));
  }

  absl::Status Renew(uint32_t slot, size_t bytes) {
    UniqueFd descriptor;
    ASSIGN_OR_RETURN(std::shared_ptr<SharedBlock> block, SharedBlock::Create(bytes, descriptor));
    const int fd = descriptor.get();
    // If the reader has gone, the graph is ending for a better reason.
    absl::Status sent = route_.link.Send("", Value::List({slot, block->size()}), {&fd, 1});
    if (!sent.ok() && !absl::IsUnavailable(sent)) return sent;
    ++blocks_passed_;
    slots_[slot].block = std::move(block);
    return absl::OkStatus();
  }

  uint32_t Take() {
    table_->state(free_).holders = 1;
    return std::exchange(free_, kNoSlot);
  }

  // One of the slot's holds is the reader's.
  absl::Status HandOver(uint32_t slot, bool shared, Announce announce) {
    free_ = kNoSlot;
    const Note note{static_cast<uint8_t>(slot), shared, blocks_passed_, ++num_sent_};
    absl::Status status = table_->Signal(table_->state(slot).filled, note.number);
    if (status.ok()) status = announce(std::bit_cast<int64_t>(note));
    if (status.ok()) {
      slots_[slot].number = note.number;
    } else {
      --table_->state(slot).holders;
    }
    return status;
  }

  Route route_;
  std::shared_ptr<SlotTable> table_;
  std::vector<Slot> slots_;
  // A slot grows by half each time, so this stays small.
  uint16_t blocks_passed_ = 0;
  uint32_t num_sent_ = 0;
  // Once Writable has found one, it is kept until a slot is sent or borrowed. Only this end takes
  // a slot, so it stays free.
  uint32_t free_ = kNoSlot;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Route route) {
  ASSIGN_OR_RETURN(auto table, SlotTable::Create(route.link, route.depth));
  auto sender = std::make_unique<Sender>(std::move(route), std::move(table));
  RETURN_IF_ERROR(sender->AllocateSlots());
  return sender;
}

}  // namespace daglane::cuda_ipc
