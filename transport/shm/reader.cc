#include "transport/shm/reader.h"

#include <cstring>

#include "core/value/error_value.h"
#include "core/value/object_pool.h"
#include "core/value/wire_codec.h"
#include "transport/shm/lease.h"

namespace daglane::shm {
namespace {

Value Damaged() { return ToErrorValue(absl::InternalError("a channel's entry arrived damaged")); }

class Reader final : public ChannelReader {
 public:
  Reader(std::shared_ptr<Segment> segment, uint32_t index, std::shared_ptr<Doorbell> writer)
      : segment_(*segment),
        lender_(std::make_shared<Lender>(std::move(segment))),
        cursor_(segment_.cursors()[index].consumed),
        writer_(std::move(writer)) {}

  // Lets go of the slots of the values that were never read.
  ~Reader() override {
    for (; HasEntry(); ++read_) {
      const Entry& entry = segment_.entry(read_);
      const uint32_t slot = ReferenceIn(entry).slot;
      if (entry.size == Entry::kInSlot && slot < segment_.holders().size()) {
        --segment_.holders()[slot];
      }
    }
    lender_->Close();
  }

  bool Readable() const override { return HasEntry(); }

  Value Read() override {
    const uint32_t index = read_.load(std::memory_order_relaxed);
    const Entry& entry = segment_.entry(index);
    const uint32_t size = entry.size;
    Value value = size <= entry.payload.size()
                      ? ValueOrError(Decode({entry.payload.data(), size}, nullptr))
                  : size == Entry::kInSlot ? ReadSlot(ReferenceIn(entry))
                                           : Damaged();
    read_.store(index + 1, std::memory_order_relaxed);
    if ((index + 1) % kCursorStride == 0) cursor_ = index + 1;
    if (segment_.header().writer_waiting != 0) writer_->Ring();
    return value;
  }

 private:
  static SlotReference ReferenceIn(const Entry& entry) {
    SlotReference reference{};
    std::memcpy(&reference, entry.payload.data(), sizeof reference);
    return reference;
  }

  bool HasEntry() const {
    const uint32_t index = read_.load(std::memory_order_relaxed);
    return segment_.entry(index).sequence == index + 1;
  }

  Value ReadSlot(const SlotReference& reference) {
    const uint32_t slot = reference.slot;
    if (slot >= segment_.holders().size()) return Damaged();
    const bool may_view = lender_->has_spare();
    // The lease ends with this call, unless the value views the slot.
    const Pooled<Lease> lease = Pooled<Lease>::Make(lender_, slot);
    if (reference.shared != 0 || segment_.geometry().num_readers > 1) {
      lease.object()->flags = DAGLANE_OBJECT_READ_ONLY;
    }
    if (reference.grown_bytes != segment_.grown_bytes(slot)) [[unlikely]] {
      const absl::Status followed = segment_.Follow(slot, reference.grown_bytes);
      if (!followed.ok()) return ToErrorValue(followed);
    }
    const std::span<const std::byte> memory = segment_.memory(slot);
    if (reference.size > memory.size()) return Damaged();
    if (may_view) lease->BeginView();
    return ValueOrError(Decode(memory.first(reference.size), may_view ? lease.object() : nullptr));
  }

  Segment& segment_;
  std::shared_ptr<Lender> lender_;
  std::atomic<uint32_t>& cursor_;
  std::shared_ptr<Doorbell> writer_;
  std::atomic<uint32_t> read_ = 0;
};

}  // namespace

std::unique_ptr<ChannelReader> MakeReader(std::shared_ptr<Segment> segment, uint32_t index,
                                          std::shared_ptr<Doorbell> writer) {
  return std::make_unique<Reader>(std::move(segment), index, std::move(writer));
}

}  // namespace daglane::shm
