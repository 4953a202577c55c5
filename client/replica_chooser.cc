#include "client/replica_chooser.h"

#include "feeder/call_backend.h"

namespace daglane::client {
namespace {

// How often a replica that has died is asked whether it is back.
constexpr std::chrono::milliseconds kProbeInterval(100);

}  // namespace

ReplicaChooser::ReplicaChooser(std::vector<std::shared_ptr<Feeder>> feeders)
    : feeders_(std::move(feeders)) {
  // Only a feeder that has a connection hears of a death.
  for (size_t i = 0; feeders_.size() > 1 && i < feeders_.size(); ++i)
    SubmitFence(*feeders_[i], kAtOnce);
}

size_t ReplicaChooser::Choose() {
  if (feeders_.size() == 1) return 0;
  const std::scoped_lock lock(mutex_);
  const bool may_probe = Clock::now() >= next_probe_;
  const size_t first = next_;
  std::pair least(true, ~size_t{0});
  for (size_t step = 0; step < feeders_.size(); ++step) {
    const size_t index = (first + step) % feeders_.size();
    const Feeder::Load load = feeders_[index]->MeasureLoad();
    if (load.is_down && load.unfinished == 0 && may_probe) {
      next_probe_ = Clock::now() + kProbeInterval;
      SubmitFence(*feeders_[index], kAtOnce);
    }
    if (std::pair(load.is_down, load.unfinished) >= least) continue;
    least = {load.is_down, load.unfinished};
    next_ = index + 1;
  }
  return next_ - 1;
}

}  // namespace daglane::client
