#include "transport/shm/segment.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::shm {
namespace {

struct Offsets {
  explicit Offsets(const Geometry& geometry)
      : holders(cursors + (geometry.num_readers * sizeof(ReaderCursor))),
        ring(holders + (((geometry.num_slots() * sizeof(HolderCount)) + 63) / 64 * 64)),
        first_slots(RoundUpToPages(ring + (geometry.num_entries() * sizeof(Entry)))),
        end(first_slots + (geometry.depth * geometry.slot_bytes)) {}

  size_t cursors = sizeof(Header);
  size_t holders;
  size_t ring;
  size_t first_slots;
  size_t end;
};

uint64_t RegionStart(uint32_t slot) { return kRegionBytes * (uint64_t{slot} + 1); }

bool IsPossible(const Geometry& geometry) {
  constexpr uint32_t kMost = 1 << 20;
  return geometry.num_readers >= 1 && geometry.num_readers <= kMost && geometry.depth >= 1 &&
         geometry.depth <= kMost && geometry.slot_bytes <= kRegionBytes &&
         Offsets(geometry).end <= kRegionBytes;
}

}  // namespace

absl::StatusOr<UniqueFd> CreateChannelFile(Geometry geometry, const Account& account) {
  geometry.slot_bytes = RoundUpToPages(geometry.slot_bytes);
  if (!IsPossible(geometry)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a channel cannot have ", geometry.depth, " slots of ", FormatBytes(geometry.slot_bytes)));
  }
  RETURN_IF_ERROR(account.Charge(Offsets(geometry).end));
  ASSIGN_OR_RETURN(UniqueFd file,
                   CreateSharedFile("daglane-channel", RegionStart(geometry.num_slots())));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, Offsets(geometry).end));
  if (pwrite(file.get(), &geometry, sizeof geometry, 0) != sizeof geometry) {
    return SystemError("cannot set up a channel");
  }
  return file;
}

absl::StatusOr<std::shared_ptr<Segment>> Segment::Open(UniqueFd file, Role role, Account account) {
  Geometry geometry;
  struct stat facts{};
  if (pread(file.get(), &geometry, sizeof geometry, 0) != sizeof geometry ||
      fstat(file.get(), &facts) != 0 || !IsPossible(geometry) ||
      std::cmp_not_equal(facts.st_size, RegionStart(geometry.num_slots()))) {
    return absl::InternalError("a channel's header is damaged");
  }
  const Offsets offsets(geometry);
  std::shared_ptr<Segment> segment(new Segment);
  segment->geometry_ = geometry;
  segment->account_ = std::move(account);
  segment->slot_access_ = role == Role::kReader && geometry.num_readers > 1
                              ? Mapping::Access::kReadOnly
                              : Mapping::Access::kReadWrite;
  ASSIGN_OR_RETURN(segment->control_, Mapping::Create(file.get(), 0, offsets.first_slots,
                                                      Mapping::Access::kReadWrite));
  ASSIGN_OR_RETURN(segment->first_slots_,
                   Mapping::Create(file.get(), offsets.first_slots,
                                   offsets.end - offsets.first_slots, segment->slot_access_));
  segment->file_ = std::move(file);

  const Mapping& control = segment->control_;
  segment->cursors_ = control.ArrayAt<ReaderCursor>(offsets.cursors, geometry.num_readers);
  segment->holders_ = control.ArrayAt<HolderCount>(offsets.holders, geometry.num_slots());
  segment->ring_ = control.ArrayAt<Entry>(offsets.ring, geometry.num_entries());
  segment->slots_.resize(geometry.num_slots());
  segment->fork_guard_.emplace(geometry.num_slots());
  for (size_t slot = 0; slot < geometry.depth; ++slot) {
    segment->slots_[slot].memory =
        segment->first_slots_.ArrayAt<std::byte>(slot * geometry.slot_bytes, geometry.slot_bytes);
  }
  return segment;
}

absl::Status Segment::Grow(uint32_t slot, uint64_t bytes) {
  if (bytes > kRegionBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a value of ", FormatBytes(bytes), " is over the limit of ", FormatBytes(kRegionBytes)));
  }
  const uint64_t before = memory(slot).size();
  const uint64_t geometric = std::min(before * 3 / 2, kRegionBytes);
  const uint64_t grown = RoundUpToPages(std::max({bytes, geometric, geometry_.slot_bytes}));
  RETURN_IF_ERROR(account_.Charge(grown - before));
  absl::Status status = ReserveShared(file_.get(), RegionStart(slot), grown);
  if (status.ok()) status = Follow(slot, grown);
  status.ok() ? DiscardFirstMemory(slot) : account_.Refund(grown - before);
  return status;
}

absl::Status Segment::Follow(uint32_t slot, uint64_t grown_bytes) {
  if (grown_bytes > kRegionBytes) return absl::InternalError("a slot's size arrived damaged");
  Slot& target = slots_[slot];
  ASSIGN_OR_RETURN(Mapping grown,
                   Mapping::Create(file_.get(), RegionStart(slot), grown_bytes, slot_access_));
  const std::unique_lock no_fork = ForkGuard::LockMappings();
  target.grown = std::move(grown);
  target.memory = {target.grown.data(), target.grown.size()};
  return absl::OkStatus();
}

void Segment::RetireFreeSlots() const {
  for (uint32_t slot = 0; slot < holders_.size(); ++slot) {
    if (!TryClaim(slot)) continue;
    DiscardFirstMemory(slot);
    DiscardShared(file_.get(), RegionStart(slot), kRegionBytes);
  }
}

void Segment::DiscardFirstMemory(uint32_t slot) const {
  if (slot >= geometry_.depth || geometry_.slot_bytes == 0) return;
  DiscardShared(file_.get(), control_.size() + (slot * geometry_.slot_bytes), geometry_.slot_bytes);
}

}  // namespace daglane::shm
