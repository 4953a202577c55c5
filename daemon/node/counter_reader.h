// The daemon's side of one part's SharedCounters.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/node/channel_factory.h"
#include "daemon/supervisor/worker_process.h"
#include "transport/telemetry/shared_counters.h"

namespace daglane::daemon {

// For one thread at a time.
class CounterReader {
 public:
  // Makes the shared counters, and adds them and the budget to each process's wiring.
  static absl::StatusOr<CounterReader> Create(const internal::NodePlan& node_plan,
                                              const Account& account, WiredPart& wired);

  // `workers` are in the order of the node plan's members.
  internal::Observation Observe(const internal::Observe& order, std::span<const WorkerPtr> workers);

  void SetDeadline(const internal::Limit& limit) const;

 private:
  // One for each process.
  struct Process {
    int actor;
    // Among the members, or nothing for the feeder.
    std::optional<size_t> member;
    uint32_t first_channel_end;
    // Each end's channel, and whether it writes.
    std::vector<std::pair<int, bool>> ends;
    uint64_t dropped = 0;
  };

  CounterReader(uint32_t deployment, Account account)
      : deployment_(deployment), account_(std::move(account)) {}

  void AddProcess(int actor, std::optional<size_t> member, internal::Wiring& wiring);
  internal::Reading Read(size_t index, std::span<const WorkerPtr> workers) const;
  void ReadActivity(const ProcessCounters& process_counters, const WorkerProcess& worker,
                    internal::Reading& reading) const;
  absl::Status StartTracing();
  void TakeEvents(size_t index, v1::TraceResponse& trace);

  uint32_t deployment_;
  Account account_;
  std::shared_ptr<SharedCounters> shared_counters_;
  std::vector<Process> processes_;
  uint32_t num_channel_ends_ = 0;
  bool has_rings_ = false;
  int64_t traced_until_ = 0;
};

// How long a graph goes on recording after its tracer's last call.
inline constexpr std::chrono::seconds kTraceLease(5);

}  // namespace daglane::daemon
