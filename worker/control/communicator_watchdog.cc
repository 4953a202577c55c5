#include "worker/control/communicator_watchdog.h"

#include "core/base/thread.h"

namespace daglane::worker {

absl::Status CommunicatorWatchdog::Watch(uint32_t deployment,
                                         std::vector<Membership*> communicators,
                                         std::atomic<bool>& aborted, Alarm alarm) {
  const std::scoped_lock lock(mutex_);
  if (!is_checking_)
    RETURN_IF_ERROR(StartDetachedThread("daglane-comms", [this] { CheckPeriodically(); }));
  is_checking_ = true;
  deployments_[deployment] = {std::move(communicators), &aborted, std::move(alarm)};
  return absl::OkStatus();
}

void CommunicatorWatchdog::Abort(std::optional<uint32_t> deployment) {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, watched] : deployments_) {
    if (id != deployment.value_or(id) || watched.aborted->exchange(true)) continue;
    for (Membership* each : watched.communicators) {
      absl::StatusOr<std::jthread> aborter = StartThread("daglane-abort", &Membership::Abort, each);
      aborter.ok() ? watched.aborters.push_back(*std::move(aborter)) : each->Abort();
    }
  }
}

void CommunicatorWatchdog::Forget(uint32_t deployment) {
  Abort(deployment);
  std::unique_lock lock(mutex_);
  // Its threads are joined as it goes, without the lock.
  const auto forgotten = deployments_.extract(deployment);
  lock.unlock();
}

void CommunicatorWatchdog::CheckPeriodically() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const std::scoped_lock lock(mutex_);
    for (auto& [deployment, watched] : deployments_) {
      if (*watched.aborted) continue;
      absl::Status status;
      for (Membership* each : watched.communicators) status.Update(each->Check());
      // The usual cause is a peer's death. One more round lets the daemon report that instead.
      if (!status.ok() && ++watched.failed_checks == 2) watched.alarm(status);
    }
  }
}

}  // namespace daglane::worker
