#include "worker/control/communicator_watchdog.h"

namespace daglane::worker {

void Watchdog::Watch(uint32_t graph, std::vector<Membership*> communicators,
                     std::atomic<bool>& aborted, Alarm alarm) {
  const std::scoped_lock lock(mutex_);
  graphs_[graph] = {std::move(communicators), &aborted, std::move(alarm)};
  if (!std::exchange(patrolling_, true)) std::thread(&Watchdog::Patrol, this).detach();
}

void Watchdog::Abort(std::optional<uint32_t> graph) {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, watched] : graphs_) {
    if (id != graph.value_or(id) || watched.aborted->exchange(true)) continue;
    for (Membership* each : watched.communicators)
      watched.aborters.emplace_back(&Membership::Abort, each);
  }
}

void Watchdog::Forget(uint32_t graph) {
  Abort(graph);
  std::unique_lock lock(mutex_);
  // Its threads are joined as it goes, without the lock.
  const auto forgotten = graphs_.extract(graph);
  lock.unlock();
}

void Watchdog::Patrol() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const std::scoped_lock lock(mutex_);
    for (auto& [graph, watched] : graphs_) {
      if (*watched.aborted) continue;
      absl::Status status;
      for (Membership* each : watched.communicators) status.Update(each->Check());
      // The usual cause is a peer's death. One more round lets the daemon report that instead.
      if (!status.ok() && ++watched.failed_checks == 2) watched.alarm(status);
    }
  }
}

}  // namespace daglane::worker
