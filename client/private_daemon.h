// A daemon that belongs to this process, and ends with it however that happens.
#pragma once

#include <memory>
#include <string>

#include "core/base/subprocess.h"
#include "transport/ipc/control_socket.h"

namespace daglane::client {

class PrivateDaemon {
 public:
  // Returns once it is ready.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start();

  // Returns once it and its workers are gone.
  ~PrivateDaemon();

  bool IsStopped() const { return IsProcessStopped(process_.pid()); }
  // For one that is frozen, and so could not end by itself.
  void Kill() const { process_.Kill(); }

  const std::string& socket_path() const { return socket_path_; }

 private:
  PrivateDaemon(ChildProcess process, ControlSocket control)
      : process_(std::move(process)), control_(std::move(control)) {}

  ChildProcess process_;
  // It sends its socket's path over this when it is ready, and exits when this ends.
  ControlSocket control_;
  std::string socket_path_;
};

}  // namespace daglane::client
