// Everything that asks the daemon to stop: signals, and the end of whatever it was tied to.
#pragma once

#include <memory>

#include "core/async/async.h"
#include "core/base/file.h"

namespace daglane::daemon {

// Returns a descriptor on which SIGINT, SIGTERM and SIGHUP arrive. Call it before any thread
// starts, so that all of them inherit the mask.
absl::StatusOr<UniqueFd> CatchStopSignals();

// It belongs to the control loop.
class StopRequests {
 public:
  explicit StopRequests(UniqueFd signals) { scope_.Spawn(ReadSignals(std::move(signals))); }

  // The daemon is to stop when the other end of `fd` closes, or when that process ends.
  void TieToDescriptor(int fd) { scope_.Spawn(AwaitClose(fd)); }
  void TieToProcess(int pid) { scope_.Spawn(AwaitExit(pid)); }

  // Waits for the first request.
  Async<> Await();
  // Whether a single SIGTERM is all that has come, so that work in flight may still finish.
  bool allows_grace() const { return count_ == 1 && is_sigterm_; }

 private:
  Async<> ReadSignals(UniqueFd signals);
  Async<> AwaitClose(int fd);
  Async<> AwaitExit(int pid);
  void Add(bool is_sigterm);

  int count_ = 0;
  bool is_sigterm_ = false;
  AsyncCondition added_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
