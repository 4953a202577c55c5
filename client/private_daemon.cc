#include "client/private_daemon.h"

#include <filesystem>

#include "core/base/limits.h"
#include "core/base/status.h"

namespace daglane::client {

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start() {
  ASSIGN_OR_RETURN(const std::string program, FindProgram("daglaned"));
  ASSIGN_OR_RETURN(auto links, ControlSocket::Pair());
  ASSIGN_OR_RETURN(ChildProcess process, ChildProcess::Spawn({.argv = {program, "--private"},
                                                              .socket = links.second.fd()}));
  links.second = {};
  std::unique_ptr<PrivateDaemon> daemon(
      new PrivateDaemon(std::move(process), std::move(links.first)));
  const ControlSocket& control = daemon->control_;
  if (AwaitReadable(control.fd(), std::chrono::seconds(30))) {
    if (absl::StatusOr<Frame> ready = control.Receive(); ready.ok()) {
      daemon->socket_path_ = std::move(ready->message);
      return daemon;
    }
  }
  return absl::UnavailableError(program + " did not start; see what it printed");
}

PrivateDaemon::~PrivateDaemon() {
  control_.FinishSending();
  AwaitReadable(process_.exit_fd(), 3 * kExitGrace);
  process_.Reap();
  // The daemon removes its socket and folder itself, unless it was killed.
  if (socket_path_.empty()) return;
  std::error_code ignored;
  std::filesystem::remove(socket_path_, ignored);
  std::filesystem::remove(std::filesystem::path(socket_path_).parent_path(), ignored);
}

}  // namespace daglane::client
