// Waiting without going to sleep: spin, and then yield.
//
// Each phase pays only in some conditions, so the waiter keeps track of which hold.
//
// - Spinning answers in under a microsecond if the peer has a core of its own, and otherwise only
//   delays that peer. So it is skipped while yields show that others want this core.
// - Yielding hands the core to a peer far sooner than a wake-up would. But beside a process that
//   computes without pause it gives away a whole time slice, whereas a sleeper that is woken
//   preempts such a process. So it is skipped for a while after it has proved that slow.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/base/deadline.h"

namespace daglane {

// For one thread at a time.
class BusyWaiter {
 public:
  using Predicate = absl::FunctionRef<bool()>;

  // Returns true once `ready()` does. Returns false at the deadline, or before it if the caller had
  // better sleep. `costly_polls` says that `ready()` may make a system call.
  bool Wait(Predicate ready, Deadline deadline, bool costly_polls = false);

  // The same, without the spinning.
  bool Yield(Predicate ready, Deadline deadline) {
    return Clock::now() >= no_yield_until_ && KeepYielding(ready, deadline);
  }

  // How long Wait goes on spinning and yielding.
  void set_busy_time(Clock::duration time) { busy_time_ = time; }

  // Whether most of the last few yields let another thread run.
  bool is_crowded() const { return is_crowded_; }

 private:
  bool KeepYielding(Predicate ready, Deadline until);
  void CheckContention();

  // Longer than a gRPC round trip, so that a worker stays awake between a stream's requests.
  Clock::duration busy_time_ = std::chrono::microseconds(200);
  bool is_crowded_ = false;
  uint32_t yields_ = 0;
  int64_t switches_ = 0;
  Deadline no_yield_until_;
  Clock::duration yield_pause_{};
};

}  // namespace daglane
