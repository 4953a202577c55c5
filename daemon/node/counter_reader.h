// The daemon's side of one part's Panel.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/node/channel_factory.h"
#include "transport/telemetry/shared_counters.h"

namespace daglane::daemon {

// For one thread.
class Instruments {
 public:
  // Makes the panel, and adds it and the budget to each process's wiring.
  static absl::StatusOr<Instruments> Fit(const internal::Layout& layout, const Account& account,
                                         WiredPart& wired);

  // `workers` are in the order of the layout's members.
  internal::Observation Observe(const internal::Observe& order, std::span<const WorkerPtr> workers);

  void Impose(const internal::Limit& limit) const;

 private:
  // One for each meter.
  struct Process {
    int actor;
    // Among the members, or nothing for the feeder.
    std::optional<size_t> member;
    uint32_t first_tally;
    // Each end's channel, and whether it writes.
    std::vector<std::pair<int, bool>> ends;
    uint64_t dropped = 0;
  };

  Instruments(uint32_t graph, Account account) : graph_(graph), account_(std::move(account)) {}

  void Enrol(int actor, std::optional<size_t> member, internal::Wiring& wiring);
  internal::Reading Read(size_t index, std::span<const WorkerPtr> workers) const;
  void ReadActivity(const Meter& meter, const WorkerProcess& worker,
                    internal::Reading& reading) const;
  absl::Status StartTracing();
  void TakeEvents(size_t index, v1::TraceResponse& trace);

  uint32_t graph_;
  Account account_;
  std::shared_ptr<Panel> panel_;
  std::vector<Process> processes_;
  uint32_t num_tallies_ = 0;
  bool has_rings_ = false;
  int64_t traced_until_ = 0;
};

// How long a graph goes on recording after its tracer's last call.
inline constexpr std::chrono::seconds kTraceLease(5);

}  // namespace daglane::daemon
