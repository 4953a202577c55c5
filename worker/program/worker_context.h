// What a worker's programs share. It outlives them.
#pragma once

#include <string>

#include "transport/ipc/waiter.h"
#include "worker/actor/actor.h"
#include "worker/control/command_queue.h"
#include "worker/control/communicator_watchdog.h"
#include "worker/control/gpu_monitor.h"
#include "worker/control/status_page.h"
#include "worker/program/execution_order.h"

namespace daglane::worker {

struct WorkerContext {
  std::string node;
  LazyGpuBackend gpu;
  // Null if the actor has no GPU.
  std::unique_ptr<GpuMonitor> gpu_monitor;
  std::unique_ptr<Actor> actor;
  ExecutionOrder execution_order;
  Waiter waiter;
  StatusPage& status;
  CommandQueue& commands;
  CommunicatorWatchdog& watchdog;
};

}  // namespace daglane::worker
