#include "daemon/supervisor/worker_process.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

using std::chrono::milliseconds;

constexpr size_t kLastOutputBytes = 2000;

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

absl::Status AwaitReply(const Reply& reply, const Cancelled& cancelled) {
  while (reply.wait_for(kCancelCheck) != std::future_status::ready) {
    if (cancelled()) return CallCancelled();
  }
  return ToStatus(reply.get());
}

absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerProcess::Start(Options options) try {
  const v1::ActorDef& def = options.def;
  ASSIGN_OR_RETURN(SpawnOptions spawn, CommandLine(def, options.placement));
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> doorbell, Doorbell::Create());
  ASSIGN_OR_RETURN(UniqueFd status_file, CreateSharedFile("daglane-status", RoundUpToPages(1)));
  RETURN_IF_ERROR(ReserveShared(status_file.get(), 0, RoundUpToPages(1)));
  ASSIGN_OR_RETURN(Mapping status, Mapping::Create(status_file.get(), 0, sizeof(worker::StatusPage),
                                                   Mapping::Access::kReadOnly));
  ASSIGN_OR_RETURN(auto links, ControlSocket::Pair());
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return SystemError("cannot create a pipe");
  UniqueFd output(pipe_ends[0]);
  const UniqueFd worker_output(pipe_ends[1]);
  spawn.socket = links.second.fd();
  spawn.output = worker_output.get();
  ASSIGN_OR_RETURN(ChildProcess process, ChildProcess::Spawn(spawn));

  internal::Command command;
  *command.mutable_construct()->mutable_def() = def;
  *command.mutable_construct()->mutable_placement() = options.placement;
  Descriptors descriptors{.fds = {doorbell->page_fd(), doorbell->event_fd(), status_file.get()},
                          .keeper = std::make_shared<UniqueFd>(std::move(status_file))};
  const Clock::duration delay = options.delay;
  std::shared_ptr<WorkerProcess> worker(new WorkerProcess(std::move(options), std::move(process),
                                                          std::move(links.first), std::move(output),
                                                          std::move(doorbell), std::move(status)));
  worker->constructed_ = worker->Send(command, {}, std::move(descriptors));
  worker->sender_ = std::jthread(&WorkerProcess::SendCommands, worker.get(), delay);
  worker->listener_ = std::jthread(&WorkerProcess::Listen, worker.get());
  return worker;
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
}

WorkerProcess::WorkerProcess(Options options, ChildProcess process, ControlSocket link,
                             UniqueFd output, std::shared_ptr<Doorbell> doorbell, Mapping status)
    : placement_(std::move(options.placement)),
      code_(options.def.cpp() + options.def.python()),
      replace_(std::move(options.replace)),
      on_death_(std::move(options.on_death)),
      on_notice_(std::move(options.on_notice)),
      process_(std::move(process)),
      link_(std::move(link)),
      output_(std::move(output)),
      doorbell_(std::move(doorbell)),
      status_(std::move(status)),
      log_(std::move(options.log)),
      keeper_(std::move(options.keeper)) {}

WorkerProcess::~WorkerProcess() {
  BeginStop();
  FinishStop(Clock::now());
}

v1::ActorInfo WorkerProcess::Describe() const {
  v1::ActorInfo info;
  info.set_name(name());
  info.set_node(placement_.node());
  info.set_pid(process_.pid());
  info.set_code(code_);
  const bool ready = constructed_.wait_for(milliseconds(0)) == std::future_status::ready;
  info.set_state(ready ? v1::STATE_RUNNING : v1::STATE_STARTING);
  if (const std::scoped_lock lock(mutex_); IsError(death_error_)) {
    info.set_state(v1::STATE_FAILED);
    info.set_failure(ToStatus(death_error_).message());
  }
  return info;
}

bool WorkerProcess::IsStopped() const {
  const char state = ProcessState(process_.pid());
  return state == 'T' || state == 't';
}

void WorkerProcess::Crash() {
  process_.Kill();
  // No command is answered after the one that it was killed during.
  while (!IsError(Send({}).get())) {
  }
}

Reply WorkerProcess::Send(const internal::Command& command, Value value, Descriptors descriptors) {
  Outgoing outgoing{command.SerializeAsString(), std::move(value), std::move(descriptors)};
  std::promise<Value> promise;
  Reply reply = promise.get_future();
  const std::scoped_lock lock(mutex_);
  if (IsError(death_error_)) {
    promise.set_value(death_error_);
    return reply;
  }
  unanswered_.push_back(std::move(promise));
  if (!stopping_) outbox_.push_back(std::move(outgoing));
  outbox_changed_.notify_one();
  return reply;
}

void WorkerProcess::BeginStop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  outbox_.clear();
  outbox_changed_.notify_one();
  link_.FinishSending();
}

void WorkerProcess::FinishStop(Deadline deadline) {
  std::call_once(stopped_, [&] {
    AwaitReadable(process_.exit_fd(), std::chrono::ceil<milliseconds>(deadline - Clock::now()));
    process_.Kill();
    // Frees both threads, even if a child of the worker holds the other end.
    link_.Shutdown();
    listener_.joinable() ? listener_.join() : static_cast<void>(process_.Reap());
  });
}

void WorkerProcess::SendCommands(Clock::duration delay) {
  if (std::unique_lock lock(mutex_);
      outbox_changed_.wait_for(lock, delay, [this] { return stopping_; }))
    return;
  while (true) {
    std::unique_lock lock(mutex_);
    outbox_changed_.wait(lock, [this] { return stopping_ || !outbox_.empty(); });
    if (stopping_) return;
    const Outgoing next = std::move(outbox_.front());
    outbox_.pop_front();
    lock.unlock();
    const absl::Status sent = link_.Send(next.message, next.value, next.descriptors.fds);
    // A worker that has gone is the listener's business. Any other failure leaves the stream out of
    // step, and the command must not stay unanswered.
    if (!sent.ok() && !absl::IsUnavailable(sent)) process_.Kill();
  }
}

void WorkerProcess::Listen() {
  std::array<pollfd, 3> watched = {{{.fd = link_.fd(), .events = POLLIN},
                                    {.fd = output_.get(), .events = POLLIN},
                                    {.fd = process_.exit_fd(), .events = POLLIN}}};
  auto& [replies, output, exit] = watched;
  // Replies that it sent before it died still count.
  while (exit.revents == 0 || replies.revents != 0) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (output.revents != 0 && !ReadOutput()) output.fd = -1;
    if (replies.revents != 0 && !ReadReply()) {
      replies.fd = -1;
      // It is exiting. If it has only closed the socket, it can take no more commands.
      if (!AwaitReadable(exit.fd, kExitGrace)) process_.Kill();
    }
  }
  HandleExit();
}

bool WorkerProcess::ReadReply() {
  absl::StatusOr<Frame> frame = link_.Receive();
  if (internal::Notice notice; frame.ok() && !frame->message.empty()) {
    if (!notice.ParseFromString(frame->message)) return false;
    if (notice.fatal_error().empty()) {
      on_notice_(notice.deployment(), frame->value);
    } else {
      fatal_error_ = Printable(notice.fatal_error());
    }
    return true;
  }
  const std::scoped_lock lock(mutex_);
  if (!frame.ok() || unanswered_.empty()) return false;
  unanswered_.front().set_value(std::move(frame->value));
  unanswered_.pop_front();
  return true;
}

bool WorkerProcess::ReadOutput() {
  std::array<char, 16384> buffer{};
  const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
  if (count <= 0) return false;
  log_->Append({buffer.data(), static_cast<size_t>(count)});
  printed_ += count;
  return true;
}

std::string WorkerProcess::Explain(std::string_view exit, std::string_view last_output) const {
  if (!fatal_error_.empty()) return fatal_error_;
  if (constructed_.wait_for(milliseconds(0)) == std::future_status::ready) {
    if (IsError(constructed_.get())) return std::string(ToStatus(constructed_.get()).message());
  } else if (!stopping_ && !last_output.empty()) {
    // Such as an interpreter that cannot import the package.
    const std::string_view output = absl::StripTrailingAsciiWhitespace(last_output);
    return absl::StrCat("its worker ", exit, " while starting. It last printed ",
                        Quote(output.substr(output.rfind('\n') + 1)), ".");
  }
  return absl::StrCat("its worker ", stopping_ ? "was stopped" : exit, ".");
}

void WorkerProcess::HandleExit() {
  Death death{.cause = process_.Reap()};
  keeper_.reset();
  // Bounded, since a process that left the worker's group could write for ever.
  for (int reads = 0; reads < 64 && AwaitReadable(output_.get(), {}) && ReadOutput();) ++reads;
  death.last_output = log_->Read(std::min(printed_, kLastOutputBytes)).text();
  death.activity = status().activity;
  std::unique_lock explaining(mutex_);
  death.cause = Explain(death.cause, death.last_output);
  const bool was_asked = stopping_;
  explaining.unlock();
  const bool was_constructed =
      constructed_.wait_for(milliseconds(0)) == std::future_status::ready &&
      !IsError(constructed_.get());
  death.is_replaced = !was_asked && replace_(was_constructed, death.cause);
  if (death.is_replaced) {
    absl::StrAppend(&death.cause, death.cause.ends_with('.') ? "" : ".", " It is being restarted.");
  } else {
    log_->Finish();
  }
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    death_error_ =
        PackError({.code = ErrorCode::kActorDied,
                   .message = absl::StrCat("actor ", Quote(name()), " (node ",
                                           Printable(placement_.node()), ") died: ", death.cause),
                   .actor = name(),
                   .node = placement_.node(),
                   .traceback = death.last_output});
    for (std::promise<Value>& promise : std::exchange(unanswered_, {}))
      promise.set_value(death_error_);
    outbox_.clear();
    outbox_changed_.notify_one();
  }
  on_death_(*this, death);
}

}  // namespace daglane::daemon
