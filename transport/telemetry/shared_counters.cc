#include "transport/telemetry/shared_counters.h"

#include "core/base/status.h"

namespace daglane {

struct Panel::Offsets {
  explicit Offsets(Size size)
      : meters(limits + (((size.num_limits * sizeof(Limit)) + 127) / 128 * 128)),
        tallies(meters + (size.num_meters * sizeof(Meter))),
        rings(RoundUpToPages(tallies + (size.num_tallies * sizeof(Tally)))),
        end(rings + (size.num_meters * kRingEvents * sizeof(Event))) {}

  size_t limits = sizeof(Header);
  size_t meters;
  size_t tallies;
  size_t rings;
  size_t end;
};

absl::StatusOr<std::shared_ptr<Panel>> Panel::Create(Size size) {
  const Offsets offsets(size);
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-panel", offsets.end));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, offsets.rings));
  ASSIGN_OR_RETURN(std::shared_ptr<Panel> panel, Open(file, size));
  panel->file_ = std::move(file);
  return panel;
}

absl::Status Panel::ReserveRings() const {
  return ReserveShared(fd(), mapping_.size() - ring_bytes(), ring_bytes());
}

absl::StatusOr<std::shared_ptr<Panel>> Panel::Open(const UniqueFd& file, Size size) {
  const Offsets offsets(size);
  std::shared_ptr<Panel> panel(new Panel);
  ASSIGN_OR_RETURN(panel->mapping_,
                   Mapping::Create(file.get(), 0, offsets.end, Mapping::Access::kReadWrite,
                                   Mapping::Pages::kOnUse));
  const Mapping& all = panel->mapping_;
  panel->header_ = all.ArrayAt<Header>(0, 1).data();
  panel->limits_ = all.ArrayAt<Limit>(offsets.limits, size.num_limits);
  panel->meters_ = all.ArrayAt<Meter>(offsets.meters, size.num_meters);
  panel->tallies_ = all.ArrayAt<Tally>(offsets.tallies, size.num_tallies);
  panel->rings_ = all.ArrayAt<Event>(offsets.rings, size.num_meters * kRingEvents);
  return panel;
}

}  // namespace daglane
