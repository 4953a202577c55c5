#include "worker/worker_loop.h"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <csignal>

#include "absl/base/no_destructor.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "core/value/object_pool.h"
#include "transport/gpu_staging.h"
#include "transport/ipc/waiter.h"
#include "worker/control/command_queue.h"
#include "worker/gpu/nvidia_folders.h"
#include "worker/program/program.h"

namespace daglane::worker {
namespace {

absl::Status PinToCpus(const internal::Construct& request) {
  if (request.def().cpu_ids().empty()) return absl::OkStatus();
  cpu_set_t wanted{};
  cpu_set_t granted{};
  for (const int cpu : request.def().cpu_ids()) CPU_SET(cpu, &wanted);
  // The kernel accepts any set that has one usable CPU, so ask what it made of this one.
  if (sched_setaffinity(0, sizeof wanted, &wanted) == 0)
    sched_getaffinity(0, sizeof granted, &granted);
  for (const int cpu : request.def().cpu_ids()) {
    if (!CPU_ISSET(cpu, &granted)) {
      return BadGraph("cpu_ids", "node ", Quote(request.placement().node()), " has no CPU ", cpu,
                      " for ", Quote(request.def().name()), " to use.");
    }
  }
  return absl::OkStatus();
}

class Worker {
 public:
  explicit Worker(Facilities facilities) : facilities_(std::move(facilities)) {}

  absl::Status Construct(const ActorLoader& load, const internal::Construct& request) {
    name_ = request.placement().name();
    RETURN_IF_ERROR(PinToCpus(request));
    ASSIGN_OR_RETURN(facilities_.actor, load(request, facilities_.gpu));
    return absl::OkStatus();
  }

  void Serve() {
    Mailbox& mailbox = facilities_.mailbox;
    auto has_work = [&] {
      return std::ranges::any_of(programs_, &Program::Runnable) || mailbox.pending();
    };
    while (true) {
      if (facilities_.gpu_monitor != nullptr &&
          std::ranges::any_of(programs_, &Program::AwaitsGpu)) {
        facilities_.waiter.Poll(has_work);
      } else {
        facilities_.waiter.Wait(has_work);
      }
      for (const std::unique_ptr<Program>& program : programs_) program->Advance();
      if (!mailbox.pending()) continue;
      std::optional<Letter> letter = mailbox.Take();
      if (!letter) return;
      const Value answer = ValueOrError(Obey(*std::move(letter)));
      if (IsError(answer) && facilities_.gpu_monitor != nullptr)
        facilities_.gpu_monitor->CheckAfter(answer);
      if (!mailbox.Answer(answer)) return;
    }
  }

 private:
  absl::StatusOr<Value> Obey(Letter letter) {
    internal::Command& command = letter.command;
    if (IsError(letter.value)) return letter.value;
    if (command.has_invoke()) return Invoke(command.invoke(), std::move(letter.value));
    if (command.has_install()) {
      ASSIGN_OR_RETURN(std::unique_ptr<Program> program,
                       Program::Create(std::move(*command.mutable_install()), std::move(letter.fds),
                                       facilities_));
      programs_.push_back(std::move(program));
      RETURN_IF_ERROR(WakeOnSockets());
      return programs_.back()->Invite();
    }
    const uint32_t graph =
        command.has_introduce() ? command.introduce().graph() : command.uninstall();
    const auto program = std::ranges::find(programs_, graph, &Program::graph);
    if (program == programs_.end()) return Value();
    if (command.has_introduce()) return ToErrorValue((*program)->Introduce(command.introduce()));
    programs_.erase(program);
    TrimObjectPool();
    if (Gpu* gpu = facilities_.gpu.opened()) gpu->Trim();
    return ToErrorValue(WakeOnSockets());
  }

  absl::Status WakeOnSockets() {
    std::vector<int> sockets;
    for (const std::unique_ptr<Program>& program : programs_)
      std::ranges::copy(program->sockets(), std::back_inserter(sockets));
    return facilities_.waiter.WakeOn(sockets);
  }

  // An ordinary call is a task that runs once.
  absl::StatusOr<Value> Invoke(const internal::Invoke& request, Value list) {
    ASSIGN_OR_RETURN(list, facilities_.gpu.Restore(std::move(list)));
    std::vector<Value> args(list.AsList().begin(), list.AsList().end());
    list = {};
    v1::PlannedTask planned;
    planned.set_method(request.method());
    *planned.mutable_keywords() = request.keywords();
    planned.mutable_args()->Resize(static_cast<int>(args.size()), 0);
    planned.add_results(0);
    google::protobuf::Map<int, v1::PlannedValue> values;
    values.try_emplace(0);
    GpuBackend* gpu = facilities_.gpu.opened();
    absl::StatusOr<Task> task = Task::Create(
        planned, values, {request.method(), name_, facilities_.node}, *facilities_.actor, gpu);
    if (!task.ok()) return Within("cannot call " + Quote(name_), task.status());
    Value result;
    facilities_.status.since = ReadTick();
    facilities_.status.activity = {.task = Activity::kCall};
    task->Run(/*execution=*/-1, args, {&result, 1});
    facilities_.status.activity = Activity();
    return gpu != nullptr ? LeaveGpu(*gpu, std::move(result)) : result;
  }

  Facilities facilities_;
  std::string name_;
  std::vector<std::unique_ptr<Program>> programs_;
};

}  // namespace

absl::Status RunWorker(const ActorLoader& load, std::vector<std::string> python_paths) {
  // Once the daemon has gone, so has the reader of the log; a destructor that prints must still
  // finish.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (fcntl(kParentFd, F_SETFD, FD_CLOEXEC) != 0) {
    return BadArgument("only daglaned can start a worker");
  }
  // The mailbox's thread uses these until the process ends.
  static const absl::NoDestructor<Link> kLink(UniqueFd{kParentFd});
  absl::StatusOr<Frame> received = kLink->Receive();
  // It was stopped while it waited to be restarted.
  if (absl::IsUnavailable(received.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(Frame first, std::move(received));
  internal::Command command;
  if (!command.ParseFromString(first.message) || !command.has_construct() ||
      first.fds.size() != 3) {
    return absl::InternalError("the first command is not the one expected");
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell,
                   Doorbell::Open(std::move(first.fds[0]), std::move(first.fds[1])));
  ASSIGN_OR_RETURN(const Mapping status, Mapping::Create(first.fds[2].get(), 0, sizeof(StatusPage),
                                                         Mapping::Access::kReadWrite));
  ASSIGN_OR_RETURN(Waiter waiter, Waiter::Create(doorbell));
  static absl::NoDestructor<Watchdog> watchdog;
  static absl::NoDestructor<Mailbox> mailbox(*kLink, doorbell, *watchdog);

  const v1::Placement& placement = command.construct().placement();
  const bool has_gpu = !placement.gpus().empty();
  auto library_folders = [paths = std::move(python_paths),
                          python = command.construct().def().runtime_env().py_executable()] {
    return NvidiaFolders(paths.empty() ? AskForPythonPaths(python) : paths);
  };
  Worker worker({.node = placement.node(),
                 .gpu = {has_gpu ? placement.gpus(0) : "", std::move(library_folders)},
                 .gpu_monitor = has_gpu ? std::make_unique<GpuMonitor>(*mailbox) : nullptr,
                 .waiter = std::move(waiter),
                 .status = *reinterpret_cast<StatusPage*>(status.data()),
                 .mailbox = *mailbox,
                 .watchdog = *watchdog});
  const absl::Status constructed = worker.Construct(load, command.construct());
  // The constructor's arguments may be large.
  command = {};
  first = {};
  if (mailbox->Answer(ToErrorValue(constructed)) && constructed.ok()) worker.Serve();
  // So that the process ends, even if a constructor that failed has left a thread behind.
  kLink->Shutdown();
  return absl::OkStatus();
}

}  // namespace daglane::worker
