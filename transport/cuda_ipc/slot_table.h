// What the two ends of a cuda_ipc channel share.
//
// The writer allocates the slots and passes each as a descriptor, so it can grow one without asking
// the reader. It numbers the values that it sends. When an end's stream has finished with a value's
// slot, that stream writes the value's number into host memory, and the other end's host leaves the
// slot alone until it has seen the number there. So neither stream ever waits for the other
// process, and the death of one cannot make the other use an unfinished slot.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "transport/cuda/pinned_mapping.h"
#include "transport/cuda_ipc/shared_block.h"
#include "transport/ipc/control_socket.h"
#include "transport/shm/segment_layout.h"

namespace daglane::cuda_ipc {

struct SlotState {
  // This means what it does in a shared-memory channel.
  std::atomic<uint32_t> holders;
  // The number of the latest value that the writer's stream has put in the slot.
  std::atomic<uint32_t> filled;
  // The number of the latest value that the reader's stream has finished with.
  std::atomic<uint32_t> emptied;
};

// What the writer announces with a value.
struct Note {
  uint8_t slot;
  // The writer still holds the tensor, so the reader must not change it.
  uint8_t shared;
  // How many blocks it has passed so far.
  uint16_t blocks;
  uint32_t number;
};

// One end's view of the slots' states. It outlives that end if a tensor is kept.
class SlotTable {
 public:
  // The writer makes the table and sends it, and the reader receives it.
  static absl::StatusOr<std::shared_ptr<SlotTable>> Create(const ControlSocket& link, int depth);
  static absl::StatusOr<std::shared_ptr<SlotTable>> Receive(const ControlSocket& link, int depth);

  SlotTable(std::unique_ptr<cuda::PinnedMapping> memory, uint32_t size)
      : memory_(std::move(memory)), size_(size) {}
  // Waits for the compute stream, which may yet write to the table.
  ~SlotTable();

  uint32_t size() const { return size_; }
  SlotState& state(uint32_t slot) const { return memory_->As<States>()[slot]; }
  bool has_lease() const { return lent_.load(std::memory_order_relaxed) > 0; }
  bool has_spare() const { return lent_.load(std::memory_order_relaxed) < shm::kSpareSlots; }

  // Sets one of a state's numbers after the compute stream's work so far.
  absl::Status Signal(const std::atomic<uint32_t>& word, uint32_t number) const {
    return memory_->Signal(cuda::TheDevice().compute, word, number);
  }

 private:
  friend class Lease;

  using States = std::array<SlotState, 64>;

  static absl::StatusOr<std::shared_ptr<SlotTable>> Open(const UniqueFd& file, int depth);

  std::unique_ptr<cuda::PinnedMapping> memory_;
  uint32_t size_;
  std::atomic<int> lent_ = 0;
};

// Takes over one hold on a slot, for the tensors that lie in it.
class Lease {
 public:
  // The reader gives the `number` of the value that it has received.
  Lease(std::shared_ptr<SlotTable> table, uint32_t slot, std::shared_ptr<SharedBlock> block,
        std::optional<uint32_t> number = std::nullopt);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  const SlotTable* table() const { return table_.get(); }
  uint32_t slot() const { return slot_; }

  // Passes the hold back to the caller.
  void Surrender() { holding_ = false; }

 private:
  std::shared_ptr<SlotTable> table_;
  uint32_t slot_;
  std::shared_ptr<SharedBlock> block_;
  std::optional<uint32_t> number_;
  bool holding_ = true;
};

}  // namespace daglane::cuda_ipc
