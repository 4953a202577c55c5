// What a worker's programs share. It outlives them.
#pragma once

#include <set>
#include <string>

#include "transport/ipc/waiter.h"
#include "worker/actor/actor.h"
#include "worker/control/command_queue.h"
#include "worker/control/communicator_watchdog.h"
#include "worker/control/gpu_monitor.h"
#include "worker/program/execution_order.h"
#include "worker/program/job_runner.h"
#include "worker/status/status_page.h"

namespace daglane::worker {

struct WorkerContext {
  // Whether `runner` runs such a method.
  bool RunsConcurrently(bool is_async) const {
    return runner != nullptr && (is_async || runner->takes_plain_methods());
  }

  // Whether the daemon has sent a command to uninstall a graph, which has not been carried out.
  bool AwaitsUninstall() const { return status.uninstalls_sent > uninstalls_done; }

  std::string node;
  LazyGpuBackend gpu;
  // Null if the actor has no GPU.
  std::unique_ptr<GpuMonitor> gpu_monitor;
  std::unique_ptr<Actor> actor;
  // Null unless its methods run concurrently.
  std::unique_ptr<JobRunner> runner;
  ExecutionOrder execution_order;
  // When to look for work though nobody has rung, because the wait for a batch is over.
  std::set<Deadline> alarms;
  uint64_t uninstalls_done = 0;
  Waiter waiter;
  StatusPage& status;
  CommandQueue& commands;
  CommunicatorWatchdog& watchdog;
};

}  // namespace daglane::worker
