#include "worker/worker_loop.h"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <csignal>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "core/base/own_actor.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "core/value/object_pool.h"
#include "transport/ipc/waiter.h"
#include "worker/calls/call_server.h"
#include "worker/control/command_queue.h"
#include "worker/control/this_worker.h"
#include "worker/gpu/nvidia_folders.h"
#include "worker/program/dataflow_program.h"
#include "worker/program/run_queue.h"
#include "worker/program/sequential_program.h"

namespace daglane::worker {
namespace {

// The actors of a mesh are woken together, and the kernel often puts them all on the waker's core,
// where they then run in turn. So they stay awake across the short stages of other actors.
constexpr std::chrono::milliseconds kMeshBusyTime(4);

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
  Worker(WorkerContext context, std::string name)
      : context_(std::move(context)), calls_(context_, std::move(name)) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    if (context_.actor != nullptr) context_.actor->Interrupt();
  }

  absl::Status Construct(const ActorLoader& load, const internal::Construct& request) {
    RETURN_IF_ERROR(PinToCpus(request));
    if (request.def().has_spin_seconds()) {
      context_.waiter.set_busy_time(std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(request.def().spin_seconds())));
    } else {
      may_be_in_mesh_ = !request.def().has_cpp() && !request.def().has_python();
    }
    ASSIGN_OR_RETURN(context_.actor, load(request, context_.gpu));
    const int limit = request.def().has_max_concurrency() ? request.def().max_concurrency()
                                                          : context_.actor->DefaultConcurrency();
    // A class that merely has an async method somewhere may rely on its others running one at a
    // time.
    if (limit > 1)
      context_.runner = std::make_unique<JobRunner>(limit, request.def().has_max_concurrency(),
                                                    context_.waiter.doorbell());
    return absl::OkStatus();
  }

  void Serve() {
    CommandQueue& commands = context_.commands;
    JobRunner* const runner = context_.runner.get();
    auto can_reap = [&] { return runner != nullptr && runner->CanReap(); };
    auto probably_has_work = [&] {
      return programs_.ProbablyRunnable() || (calls_.has_callers() && calls_.ProbablyRunnable()) ||
             commands.pending() || can_reap();
    };
    auto has_work = [&] {
      return programs_.Runnable() || calls_.Runnable() || commands.pending() || can_reap();
    };
    while (true) {
      if (context_.gpu_monitor != nullptr && programs_.AwaitsGpu()) {
        context_.waiter.Poll(has_work);
      } else {
        context_.waiter.Wait(probably_has_work, has_work, NextAlarm());
      }
      if (can_reap()) Reap(*runner);
      // An execution that was sent before a command gets its turn first, even in an idle graph.
      const bool has_command = commands.pending();
      if (!has_command || programs_.Runnable()) programs_.Advance();
      // No call starts once the worker has been told to stop.
      if (calls_.has_callers() && !commands.pending()) calls_.Advance();
      if (!has_command) continue;
      std::optional<ReceivedCommand> received = commands.Take();
      if (!received) return;
      const Value answer = ValueOrError(HandleCommand(*std::move(received)));
      if (IsError(answer) && context_.gpu_monitor != nullptr)
        context_.gpu_monitor->CheckAfter(answer);
      if (!commands.Answer(answer)) return;
    }
  }

 private:
  // Whoever goes first gets the room that this makes, so the calls and the programs take turns.
  void Reap(JobRunner& runner) {
    runner.Reap();
    if (++num_reaps_ % 2 != 0) return programs_.Rotate();
    if (calls_.has_callers() && !context_.commands.pending()) calls_.Advance();
  }

  // Whoever set an alarm that has passed is runnable, which a wait finds out before it sleeps.
  Deadline NextAlarm() {
    std::set<Deadline>& alarms = context_.alarms;
    if (!alarms.empty()) alarms.erase(alarms.begin(), alarms.upper_bound(Clock::now()));
    ExecutionOrder& order = context_.execution_order;
    return std::min(alarms.empty() ? kNever : *alarms.begin(),
                    order.expects_calls() ? order.LookForCalls(Clock::now()) : kNever);
  }

  absl::StatusOr<std::unique_ptr<Program>> OpenProgram(internal::Install install,
                                                       std::vector<UniqueFd> fds) {
    std::unique_ptr<Program> program;
    if (DataflowProgram::IsNeededFor(install, context_)) {
      program = std::make_unique<DataflowProgram>(std::move(install), context_);
    } else {
      program = std::make_unique<SequentialProgram>(std::move(install), context_);
    }
    for (const std::unique_ptr<Program>& other : programs_.programs())
      RETURN_IF_ERROR(program->CheckCanShareActor(*other));
    RETURN_IF_ERROR(program->Open(std::move(fds)));
    return program;
  }

  absl::StatusOr<Value> HandleCommand(ReceivedCommand received) {
    internal::Command& command = received.command;
    if (IsError(received.value)) return received.value;
    if (command.has_accept() || command.has_install()) {
      // A program that starts after another has exited sees all that the other's calls did.
      while (!context_.commands.has_ended() && calls_.AdvanceDeparted()) programs_.Advance();
    }
    if (command.has_accept()) {
      RETURN_IF_ERROR(calls_.Accept(command.accept().connection(), std::move(received.fds)));
      return ToErrorValue(WakeOnSockets());
    }
    if (command.has_install()) {
      if (may_be_in_mesh_ && !command.install().ranks().empty())
        context_.waiter.set_busy_time(kMeshBusyTime);
      ASSIGN_OR_RETURN(std::unique_ptr<Program> program,
                       OpenProgram(std::move(*command.mutable_install()), std::move(received.fds)));
      Program& added = programs_.Add(std::move(program));
      RETURN_IF_ERROR(WakeOnSockets());
      return added.Invite();
    }
    if (command.has_uninstall()) ++context_.uninstalls_done;
    const uint32_t deployment =
        command.has_introduce() ? command.introduce().deployment() : command.uninstall();
    const auto program = std::ranges::find(programs_.programs(), deployment, &Program::deployment);
    if (program == programs_.programs().end()) return Value();
    if (command.has_introduce()) return ToErrorValue((*program)->Introduce(command.introduce()));
    programs_.Remove(**program);
    TrimObjectPool();
    if (Gpu* gpu = context_.gpu.opened()) gpu->Trim();
    return ToErrorValue(WakeOnSockets());
  }

  absl::Status WakeOnSockets() {
    std::vector<int> sockets = calls_.sockets();
    for (const std::unique_ptr<Program>& program : programs_.programs())
      std::ranges::copy(program->sockets(), std::back_inserter(sockets));
    return context_.waiter.WakeOn(sockets);
  }

  WorkerContext context_;
  CallServer calls_;
  // It runs only built-in ops, and its author has not said how long it should spin.
  bool may_be_in_mesh_ = false;
  uint64_t num_reaps_ = 0;
  RunQueue<Program> programs_;
};

}  // namespace

absl::Status RunWorker(const ActorLoader& load, std::vector<std::string> python_paths,
                       const RegisterInterpreter& register_interpreter) {
  // Once the daemon has gone, so has the reader of the log; a destructor that prints must still
  // finish.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (fcntl(kParentFd, F_SETFD, FD_CLOEXEC) != 0) {
    return BadArgument("only daglaned can start a worker");
  }
  // The command queue's thread uses these until the process ends.
  static const absl::NoDestructor<ControlSocket> kLink(UniqueFd{kParentFd});
  absl::StatusOr<Frame> received = kLink->Receive();
  // The daemon has stopped this worker during a restart's back-off, before any command.
  if (absl::IsUnavailable(received.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(Frame first, std::move(received));
  internal::Command command;
  if (!command.ParseFromString(first.message) || !command.has_construct() ||
      first.fds.size() != 3) {
    return absl::InternalError("the first command is not the one expected");
  }
  AnnounceOwnActor(command.construct().placement().name());
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell,
                   Doorbell::Open(first.fds[0], std::move(first.fds[1])));
  ASSIGN_OR_RETURN(Mapping mapped, Mapping::Create(first.fds[2].get(), 0, kStatusFileBytes,
                                                   Mapping::Access::kReadWrite));
  static const absl::NoDestructor<Mapping> kStatus(std::move(mapped));
  static absl::NoDestructor<CommunicatorWatchdog> watchdog;
  static absl::NoDestructor<CommandQueue> commands(*kLink, doorbell);
  StatusPage& status_page = *reinterpret_cast<StatusPage*>(kStatus->data());
  this_worker = {commands.get(), &status_page};
  StartStackReporter(std::move(first.fds[2]), status_page, register_interpreter);
  const absl::Cleanup before_interpreter_ends = [] { ForgetInterpreter(); };
  RETURN_IF_ERROR(commands->StartReading(*watchdog));

  const v1::Placement& placement = command.construct().placement();
  const bool has_gpu = !placement.gpus().empty();
  std::unique_ptr<GpuMonitor> gpu_monitor;
  if (has_gpu) {
    ASSIGN_OR_RETURN(gpu_monitor, GpuMonitor::Start(*commands));
  }
  auto library_folders = [paths = std::move(python_paths),
                          python = command.construct().def().runtime_env().py_executable()] {
    return NvidiaFolders(paths.empty() ? AskForPythonPaths(python) : paths);
  };
  Worker worker({.node = placement.node(),
                 .gpu = {has_gpu ? placement.gpus(0) : "", std::move(library_folders)},
                 .gpu_monitor = std::move(gpu_monitor),
                 .waiter = Waiter(doorbell),
                 .status = status_page,
                 .commands = *commands,
                 .watchdog = *watchdog},
                placement.name());
  const absl::Status constructed = worker.Construct(load, command.construct());
  // The constructor's arguments may be large.
  command = {};
  first = {};
  if (commands->Answer(ToErrorValue(constructed)) && constructed.ok()) worker.Serve();
  // Closing the socket makes the command thread end the process, even if a constructor that failed
  // has left a thread behind.
  kLink->Shutdown();
  return absl::OkStatus();
}

}  // namespace daglane::worker
