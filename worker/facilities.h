// What a worker's programs share. It outlives them.
#pragma once

#include <string>

#include "transport/waiter.h"
#include "worker/actor.h"
#include "worker/gpu_monitor.h"
#include "worker/mailbox.h"
#include "worker/status_page.h"
#include "worker/turns.h"
#include "worker/watchdog.h"

namespace daglane::worker {

struct Facilities {
  std::string node;
  GpuSource gpu;
  // Null if the actor has no GPU.
  std::unique_ptr<GpuMonitor> gpu_monitor;
  std::unique_ptr<Actor> actor;
  Turns turns;
  Waiter waiter;
  StatusPage& status;
  Mailbox& mailbox;
  Watchdog& watchdog;
};

}  // namespace daglane::worker
