// Lets an event loop poll shared memory for a moment after each piece of work. Work that follows
// within microseconds is then spared the cost of a sleep and a wake-up.
//
// The loop polls in short turns, and runs its other callbacks between them.
#pragma once

#include <memory>
#include <vector>

#include "core/base/deadline.h"
#include "transport/ipc/busy_waiter.h"

namespace daglane::daemon {

class BusyPoller {
 public:
  class Polled {
   public:
    virtual ~Polled() = default;

    // None of these may call Add.
    virtual bool HasWork() const = 0;
    virtual void DoWork() = 0;
    // When to stop polling it, unless more work moves that on.
    virtual Deadline polled_until() const = 0;
    // It is polled no longer, and must have the loop wake it.
    virtual void Sleep() = 0;
  };

  // That of the loop which this thread runs.
  static BusyPoller& Current();

  // Does nothing if it is being polled already.
  void Add(std::shared_ptr<Polled> polled);

 private:
  void TakeTurn();

  BusyWaiter waiter_;
  // A turn has been posted for as long as this is not empty.
  std::vector<std::shared_ptr<Polled>> polled_;
};

}  // namespace daglane::daemon
