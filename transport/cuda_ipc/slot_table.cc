#include "transport/cuda_ipc/slot_table.h"

#include "transport/cuda/event.h"

namespace daglane::cuda_ipc {

absl::StatusOr<std::shared_ptr<SlotTable>> SlotTable::Create(const ControlSocket& link, int depth) {
  ASSIGN_OR_RETURN(const UniqueFd file, cuda::PinnedMapping::CreateFile(sizeof(States)));
  const int fd = file.get();
  // If the other end has gone, it has the better error to tell.
  absl::Status sent = link.Send("", {}, {&fd, 1});
  if (!sent.ok() && !absl::IsUnavailable(sent)) return sent;
  return Open(file, depth);
}

absl::StatusOr<std::shared_ptr<SlotTable>> SlotTable::Receive(const ControlSocket& link,
                                                              int depth) {
  ASSIGN_OR_RETURN(const Frame frame, link.Receive());
  if (frame.fds.size() != 1) return absl::InternalError("a channel's slots arrived damaged");
  return Open(frame.fds[0], depth);
}

absl::StatusOr<std::shared_ptr<SlotTable>> SlotTable::Open(const UniqueFd& file, int depth) {
  const uint32_t size = shm::Geometry{.depth = static_cast<uint32_t>(depth)}.num_slots();
  if (size > std::tuple_size_v<States>)
    return absl::InternalError("a channel on a GPU cannot be that deep");
  ASSIGN_OR_RETURN(auto memory, cuda::PinnedMapping::Open(file, sizeof(States)));
  return std::make_shared<SlotTable>(std::move(memory), size);
}

SlotTable::~SlotTable() { cuda::Drain(cuda::TheDevice().compute).IgnoreError(); }

Lease::Lease(std::shared_ptr<SlotTable> table, uint32_t slot, std::shared_ptr<SharedBlock> block,
             std::optional<uint32_t> number)
    : table_(std::move(table)), slot_(slot), block_(std::move(block)), number_(number) {
  ++table_->lent_;
}

Lease::~Lease() {
  // The writer's next use of the slot is on its own stream, and so in order already. The reader
  // cannot signal while its actor captures a blocking stream, and the slot then stays kept.
  if (number_ && !table_->Signal(table_->state(slot_).emptied, *number_).ok()) return;
  if (holding_) --table_->state(slot_).holders;
  --table_->lent_;
}

}  // namespace daglane::cuda_ipc
