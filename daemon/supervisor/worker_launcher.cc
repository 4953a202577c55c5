#include "daemon/supervisor/worker_launcher.h"

#include <fcntl.h>

#include <array>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "daglane/internal/control.pb.h"
#include "worker/status/status_page.h"

namespace daglane::daemon {
namespace {

absl::StatusOr<std::vector<std::string>> Program(const v1::ActorDef& def) {
  if (!def.has_python()) {
    ASSIGN_OR_RETURN(const std::string program, FindProgram("daglane-worker"));
    return std::vector{program};
  }
  const absl::StatusOr<std::string> python = FindPython(def.runtime_env().py_executable());
  if (!python.ok()) return BadGraph("runtime_env.py_executable", python.status().message(), ".");
  return std::vector<std::string>{*python, "-u", "-m", "daglane._worker"};
}

absl::StatusOr<SpawnOptions> CommandLine(const v1::ActorDef& def, const v1::Placement& placement) {
  const v1::RuntimeEnv& env = def.runtime_env();
  if (std::error_code ignored;
      !env.working_dir().empty() && !std::filesystem::is_directory(env.working_dir(), ignored)) {
    return BadGraph("runtime_env.working_dir", Quote(env.working_dir()), " is not a folder.");
  }
  ASSIGN_OR_RETURN(std::vector<std::string> argv, Program(def));
  // The name is there for ps to show.
  argv.push_back(Printable(placement.name()));
  SpawnOptions options{.argv = std::move(argv),
                       .env = {env.env_vars().begin(), env.env_vars().end()},
                       .working_dir = env.working_dir()};
  // Unless the actor insists on others, it sees only the GPUs that it was given.
  options.env.emplace("CUDA_VISIBLE_DEVICES", absl::StrJoin(placement.gpus(), ","));
  return options;
}

}  // namespace

LaunchedWorker::~LaunchedWorker() {
  if (process != nullptr) process->Reap();
}

absl::StatusOr<std::unique_ptr<LaunchedWorker>> LaunchWorker(const v1::ActorDef& def,
                                                             const v1::Placement& placement) {
  ASSIGN_OR_RETURN(SpawnOptions spawn, CommandLine(def, placement));
  auto worker = std::make_unique<LaunchedWorker>();
  ASSIGN_OR_RETURN(worker->doorbell, Doorbell::Create());
  ASSIGN_OR_RETURN(UniqueFd status_file,
                   CreateSharedFile("daglane-status", worker::kStatusFileBytes));
  RETURN_IF_ERROR(ReserveShared(status_file.get(), 0, RoundUpToPages(1)));
  ASSIGN_OR_RETURN(worker->status, Mapping::Create(status_file.get(), 0, worker::kStatusFileBytes,
                                                   Mapping::Access::kReadWrite));
  ASSIGN_OR_RETURN(auto sockets, ControlSocket::Pair());
  worker->socket = std::move(sockets.first);
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return SystemError("cannot create a pipe");
  worker->output = UniqueFd(pipe_ends[0]);
  const UniqueFd worker_output(pipe_ends[1]);
  fcntl(worker->output.get(), F_SETFL, O_NONBLOCK);

  internal::Command command;
  *command.mutable_construct()->mutable_def() = def;
  *command.mutable_construct()->mutable_placement() = placement;
  const Doorbell& doorbell = *worker->doorbell;
  worker->construct.emplace(
      command.SerializeAsString(), Value(),
      Descriptors{{doorbell.page_fd(), doorbell.event_fd(), status_file.get()},
                  std::make_shared<UniqueFd>(std::move(status_file))});

  spawn.socket = sockets.second.fd();
  spawn.output = worker_output.get();
  ASSIGN_OR_RETURN(ChildProcess process, ChildProcess::Spawn(spawn));
  worker->process = std::make_unique<ChildProcess>(std::move(process));
  return worker;
}

}  // namespace daglane::daemon
