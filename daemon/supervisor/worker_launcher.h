// Starts a worker process, and makes the descriptors and the memory that it shares with the daemon.
#pragma once

#include <memory>
#include <optional>

#include "core/base/subprocess.h"
#include "daglane/v1/plan.pb.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/doorbell.h"

namespace daglane::daemon {

struct LaunchedWorker {
  // Kills the process, unless somebody has taken it.
  ~LaunchedWorker();

  std::unique_ptr<ChildProcess> process;
  ControlSocket socket;
  // The pipe to which it prints.
  UniqueFd output;
  std::shared_ptr<Doorbell> doorbell;
  // Its StatusPage.
  Mapping status;
  // The first command, which has it construct its actor. It has not been sent.
  std::optional<OutgoingFrame> construct;
};

// It blocks until the process is running its program. The name in `placement` is the one by which
// the daemon knows the actor.
absl::StatusOr<std::unique_ptr<LaunchedWorker>> LaunchWorker(const v1::ActorDef& def,
                                                             const v1::Placement& placement);

}  // namespace daglane::daemon
