#include "transport/shm/writer.h"

#include <algorithm>
#include <cstring>

#include "core/base/status.h"
#include "core/value/object_pool.h"
#include "core/value/ticketed_value.h"
#include "core/value/wire_codec.h"
#include "transport/shm/lease.h"

namespace daglane::shm {
namespace {

class SegmentWriter final : public Writer {
 public:
  SegmentWriter(std::shared_ptr<Segment> segment, std::vector<std::shared_ptr<Doorbell>> readers)
      : segment_(*segment),
        lender_(std::make_shared<Lender>(std::move(segment))),
        readers_(std::move(readers)) {}

  ~SegmentWriter() override {
    if (claimed_ != kNoSlot) --segment_.holders()[claimed_];
    lender_->Close();
  }

  bool Writable() override {
    if (!HasRoom()) [[unlikely]] {
      SetWaiting(true);
      // A reader that made room before it could see the flag has not rung.
      if (!HasRoom()) return false;
    }
    SetWaiting(false);
    return true;
  }

  uint32_t Room() override {
    const uint32_t depth = segment_.geometry().depth;
    if (const uint32_t room = CountRoom(); room >= depth) return SetWaiting(false), room;
    SetWaiting(true);
    return CountRoom();
  }

  absl::StatusOr<std::span<std::byte>> Reserve(size_t size) override {
    Entry& entry = segment_.entry(written_);
    if (size <= entry.payload.size()) return std::span(entry.payload).first(size);
    RETURN_IF_ERROR(Fit(size));
    return segment_.memory(claimed_).first(size);
  }

  void Publish(size_t size) override {
    Entry& entry = segment_.entry(written_);
    if (size <= entry.payload.size()) {
      entry.size = static_cast<uint32_t>(size);
    } else {
      HandOverClaimed(size, entry);
    }
    Announce(entry);
  }

  absl::Status Write(Value value) override {
    const size_t size = EncodedSize(value);
    Entry& entry = segment_.entry(written_);
    if (size <= entry.payload.size()) {
      Encode(value, entry.payload.data());
      entry.size = static_cast<uint32_t>(size);
    } else if (!HandOverBorrowed(value, size, entry)) {
      RETURN_IF_ERROR(Fit(size));
      Encode(value, segment_.memory(claimed_).data());
      HandOverClaimed(size, entry);
    }
    Announce(entry);
    return absl::OkStatus();
  }

  Value Borrow(DType dtype, Dims shape) override {
    const size_t bytes = TensorBytes(dtype, shape).value_or(0);
    // Readers copy a small tensor anyway.
    if (bytes <= kLargestPackedPayload || !lender_->has_spare() || !ClaimSlot() ||
        !Fit(EncodedTensorSize(shape.size(), bytes)).ok()) {
      return {};
    }
    daglane_value tensor =
        EncodeTensorInPlace(dtype, shape, bytes, segment_.memory(claimed_).data());
    auto lease = Pooled<Lease>::Make(lender_, claimed_);
    lease->BeginView();
    tensor.owner = lease.release();
    claimed_ = kNoSlot;
    return Value::Adopt(tensor);
  }

 private:
  static constexpr uint32_t kNoSlot = ~uint32_t{0};

  uint32_t num_readers() const { return segment_.geometry().num_readers; }

  void SetWaiting(bool waiting) {
    if (waiting == waiting_) [[likely]]
      return;
    waiting_ = waiting;
    segment_.header().writer_waiting = waiting ? 1 : 0;
  }

  uint32_t CountRoom() {
    FindEntries();
    const auto free = static_cast<uint32_t>(std::ranges::count_if(
        segment_.holders(), [](const HolderCount& holders) { return holders == 0; }));
    return std::min(entry_limit_ - written_, free + (claimed_ != kNoSlot ? 1 : 0));
  }

  // The next value's size is unknown, so room means both an entry and a slot.
  bool HasRoom() { return (written_ != entry_limit_ || FindEntries()) && ClaimSlot(); }

  bool FindEntries() {
    uint32_t unread = 0;
    for (const ReaderCursor& cursor : segment_.cursors()) {
      unread = std::max(unread, written_ - cursor.consumed.load());
    }
    const uint32_t capacity = segment_.geometry().num_entries();
    entry_limit_ = written_ + (capacity - std::min(unread, capacity));
    return written_ != entry_limit_;
  }

  // Takes the lowest free slot, so that a shallow pipeline reuses the same few, which stay in the
  // cache, and only those grow.
  bool ClaimSlot() {
    for (uint32_t slot = 0; claimed_ == kNoSlot && slot < segment_.holders().size(); ++slot) {
      if (segment_.TryClaim(slot)) claimed_ = slot;
    }
    return claimed_ != kNoSlot;
  }

  absl::Status Fit(size_t size) {
    return size <= segment_.memory(claimed_).size() ? absl::OkStatus()
                                                    : segment_.Grow(claimed_, size);
  }

  // The lease behind `value`, if Borrow made it and it has not been written since.
  Lease* UnsentLease(const Value& value) const {
    daglane_object* owner = value.raw().owner;
    Lease* lease = Pooled<Lease>::Find(owner);
    if (lease == nullptr || lease->lender() != lender_.get()) return nullptr;
    return detail::HasFlag(owner, DAGLANE_OBJECT_READ_ONLY) ? nullptr : lease;
  }

  // Says whether the value lies in a slot already, with room after it for its ticket if it has one.
  bool HandOverBorrowed(const Value& value, size_t size, Entry& entry) {
    const Value& tensor = HasTicket(value) ? value[0] : value;
    Lease* lease = UnsentLease(tensor);
    if (lease == nullptr || size > segment_.memory(lease->slot()).size()) return false;
    std::byte* memory = segment_.memory(lease->slot()).data();
    EncodeLabelsInPlace(tensor, memory);
    if (HasTicket(value)) EncodeTicketInPlace(value, memory);
    HandOver(*lease, tensor.raw().owner, size, entry);
    return true;
  }

  void HandOver(Lease& lease, daglane_object* owner, size_t size, Entry& entry) {
    const bool still_held = !detail::IsUnique(owner);
    if (still_held) {
      __atomic_fetch_or(&owner->flags, DAGLANE_OBJECT_READ_ONLY, __ATOMIC_RELAXED);
    } else {
      lease.Surrender();
    }
    segment_.holders()[lease.slot()].store(num_readers() + (still_held ? 1 : 0),
                                           std::memory_order_relaxed);
    Refer(lease.slot(), size, still_held, entry);
  }

  void HandOverClaimed(size_t size, Entry& entry) {
    segment_.holders()[claimed_].store(num_readers(), std::memory_order_relaxed);
    Refer(std::exchange(claimed_, kNoSlot), size, /*still_held=*/false, entry);
  }

  void Announce(Entry& entry) {
    entry.sequence = ++written_;
    for (const std::shared_ptr<Doorbell>& reader : readers_) reader->Ring();
  }

  void Refer(uint32_t slot, size_t size, bool still_held, Entry& entry) const {
    const SlotReference reference{.slot = slot,
                                  .shared = still_held ? 1U : 0U,
                                  .size = size,
                                  .grown_bytes = segment_.grown_bytes(slot)};
    std::memcpy(entry.payload.data(), &reference, sizeof reference);
    entry.size = Entry::kInSlot;
  }

  Segment& segment_;
  std::shared_ptr<Lender> lender_;
  std::vector<std::shared_ptr<Doorbell>> readers_;
  uint32_t written_ = 0;
  // What `written_` may reach before the readers' cursors must be read again.
  uint32_t entry_limit_ = 0;
  uint32_t claimed_ = kNoSlot;
  bool waiting_ = false;
};

}  // namespace

std::unique_ptr<Writer> MakeWriter(std::shared_ptr<Segment> segment,
                                   std::vector<std::shared_ptr<Doorbell>> readers) {
  return std::make_unique<SegmentWriter>(std::move(segment), std::move(readers));
}

}  // namespace daglane::shm
