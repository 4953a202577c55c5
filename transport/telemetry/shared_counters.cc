#include "transport/telemetry/shared_counters.h"

#include "core/base/status.h"

namespace daglane {

struct SharedCounters::Offsets {
  explicit Offsets(Size size)
      : processes(limits + (((size.num_limits * sizeof(Limit)) + 127) / 128 * 128)),
        channel_ends(processes + (size.num_processes * sizeof(ProcessCounters))),
        rings(RoundUpToPages(channel_ends + (size.num_channel_ends * sizeof(ChannelCounters)))),
        end(rings + (size.num_processes * kRingEvents * sizeof(Event))) {}

  size_t limits = sizeof(Header);
  size_t processes;
  size_t channel_ends;
  size_t rings;
  size_t end;
};

absl::StatusOr<std::shared_ptr<SharedCounters>> SharedCounters::Create(Size size) {
  const Offsets offsets(size);
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-counters", offsets.end));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, offsets.rings));
  ASSIGN_OR_RETURN(std::shared_ptr<SharedCounters> shared_counters, Open(file, size));
  shared_counters->file_ = std::move(file);
  return shared_counters;
}

absl::Status SharedCounters::ReserveRings() const {
  return ReserveShared(fd(), mapping_.size() - ring_bytes(), ring_bytes());
}

absl::StatusOr<std::shared_ptr<SharedCounters>> SharedCounters::Open(const UniqueFd& file,
                                                                     Size size) {
  const Offsets offsets(size);
  std::shared_ptr<SharedCounters> shared_counters(new SharedCounters);
  ASSIGN_OR_RETURN(shared_counters->mapping_,
                   Mapping::Create(file.get(), 0, offsets.end, Mapping::Access::kReadWrite,
                                   Mapping::Pages::kOnUse));
  const Mapping& all = shared_counters->mapping_;
  shared_counters->header_ = all.ArrayAt<Header>(0, 1).data();
  shared_counters->limits_ = all.ArrayAt<Limit>(offsets.limits, size.num_limits);
  shared_counters->processes_ = all.ArrayAt<ProcessCounters>(offsets.processes, size.num_processes);
  shared_counters->channel_ends_ =
      all.ArrayAt<ChannelCounters>(offsets.channel_ends, size.num_channel_ends);
  shared_counters->rings_ = all.ArrayAt<Event>(offsets.rings, size.num_processes * kRingEvents);
  return shared_counters;
}

}  // namespace daglane
