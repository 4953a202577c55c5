#include "daemon/supervisor/worker_process.h"

#include <array>

#include "absl/strings/ascii.h"
#include "core/base/limits.h"
#include "core/value/error_value.h"
#include "daemon/base/last_printed.h"

namespace daglane::daemon {
namespace {

constexpr size_t kLastOutputBytes = 2000;

}  // namespace

WorkerProcess::WorkerProcess(LaunchedWorker& launched, Options options)
    : options_(std::move(options)),
      process_(std::move(launched.process)),
      socket_(std::move(launched.socket)),
      output_(std::move(launched.output)),
      doorbell_(std::move(launched.doorbell)),
      status_(std::move(launched.status)) {
  if (options_.delay != Clock::duration()) scope_.Spawn(SendHeldCommands(options_.delay));
  constructed_ = Send(*std::move(launched.construct));
  scope_.Spawn(ReadReplies());
  scope_.Spawn(ReadOutput());
}

void WorkerProcess::Send(OutgoingFrame command, absl::AnyInvocable<void(Value)> on_reply) {
  if (IsError(death_error_)) return on_reply(death_error_);
  unanswered_.push_back(std::move(on_reply));
  if (!stopping_) SendOrHold(std::move(command));
}

Reply WorkerProcess::Send(OutgoingFrame command) {
  Reply reply;
  Send(std::move(command), [reply](Value value) { reply.Set(std::move(value)); });
  return reply;
}

Reply WorkerProcess::Send(const internal::Command& command) {
  return Send(OutgoingFrame(command.SerializeAsString()));
}

Reply WorkerProcess::SendUrgent(internal::UrgentCommand urgent) {
  if (IsError(death_error_) || stopping_) return Send(internal::Command());
  internal::Command command;
  urgent.set_id(++num_urgent_commands_);
  *command.mutable_urgent() = std::move(urgent);
  SendOrHold(OutgoingFrame(command.SerializeAsString()));
  return urgent_replies_[num_urgent_commands_];
}

void WorkerProcess::Uninstall(uint32_t deployment) {
  internal::Command command;
  command.set_uninstall(deployment);
  Send(command);
  // Calls do not pass through the daemon, so the command alone could be overtaken.
  ++reinterpret_cast<worker::StatusPage*>(status_.data())->uninstalls_sent;
}

void WorkerProcess::SendOrHold(OutgoingFrame command) {
  held_ ? held_->push_back(std::move(command)) : socket_.Send(std::move(command));
}

// Nothing waits for the answer, so a caller can write while the actor is being constructed or is in
// a method.
void WorkerProcess::Accept(Descriptors end, EndHandler on_end, std::shared_ptr<void> keeper) {
  const uint64_t connection = ++num_connections_;
  connections_[connection] = {std::move(on_end), std::move(keeper)};
  internal::Command command;
  command.mutable_accept()->set_connection(connection);
  Send(OutgoingFrame(command.SerializeAsString(), {}, std::move(end)),
       [this, connection](const Value& reply) {
         if (IsError(reply)) EndConnection(connection, reply);
       });
}

void WorkerProcess::EndConnection(uint64_t connection, const Value& error) {
  const auto ended = connections_.extract(connection);
  if (const auto on_end = ended ? ended.mapped().on_end.lock() : nullptr) (*on_end)(error);
}

Async<> WorkerProcess::SendHeldCommands(Clock::duration delay) {
  held_.emplace();
  co_await Sleep(delay);
  for (OutgoingFrame& command : *held_) socket_.Send(std::move(command));
  held_.reset();
}

void WorkerProcess::Stop() {
  stopping_ = true;
  if (held_) held_->clear();
  socket_.FinishSending();
  KillAfterGrace();
}

void WorkerProcess::KillAfterGrace() {
  if (!kill_timer_) kill_timer_.emplace(Clock::now() + kExitGrace, [this] { Kill(); });
}

Async<> WorkerProcess::ReadReplies() {
  while (true) {
    absl::StatusOr<Frame> frame = co_await socket_.Receive();
    if (!frame.ok() || !HandleFrame(*std::move(frame))) break;
  }
  // It is exiting. If it has only closed the socket, it can take no more commands.
  socket_.socket().Shutdown();
  KillAfterGrace();
}

bool WorkerProcess::HandleFrame(Frame frame) {
  if (frame.message.empty()) {
    if (unanswered_.empty()) return false;
    unanswered_.front()(std::move(frame.value));
    unanswered_.pop_front();
    return true;
  }
  internal::Notice notice;
  if (!notice.ParseFromString(frame.message)) return false;
  if (notice.finished_connection() != 0) {
    EndConnection(notice.finished_connection(), ToErrorValue(absl::UnavailableError(absl::StrCat(
                                                    "actor ", Quote(options_.placement.name()),
                                                    " has lost its connection to this caller."))));
  } else if (notice.has_join()) {
    if (frame.fds.size() != 1) return false;
    notice.mutable_join()->set_actor(options_.placement.name());
    notice.mutable_join()->set_node(options_.placement.node());
    options_.on_join({notice.join(), ControlSocket(std::move(frame.fds[0])), death_});
  } else if (notice.urgent_command() != 0) {
    const auto answered = urgent_replies_.extract(notice.urgent_command());
    if (!answered) return false;
    answered.mapped().Set(std::move(frame.value));
  } else if (notice.exits()) {
    is_exiting_ = true;
    fatal_error_ = "it called exit_actor().";
    options_.on_exit();
  } else if (notice.fatal_error().empty()) {
    options_.on_notice(notice.deployment(), frame.value);
  } else {
    fatal_error_ = Printable(notice.fatal_error());
  }
  return true;
}

Async<> WorkerProcess::ReadOutput() {
  DescriptorWatch watch(output_.get());
  do {
    co_await Readable(watch);
  } while (ReadSomeOutput() != 0);
}

ssize_t WorkerProcess::ReadSomeOutput() {
  std::array<char, 16384> buffer{};
  const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
  if (count <= 0) return count;
  options_.log->Append({buffer.data(), static_cast<size_t>(count)});
  printed_ += count;
  return count;
}

Async<Death> WorkerProcess::AwaitExit() {
  DescriptorWatch exit(process_->exit_fd());
  co_await Readable(exit);
  std::optional<std::string> ending;
  while (!(ending = process_->TryReap())) co_await Sleep(std::chrono::milliseconds(50));
  scope_.Cancel();
  kill_timer_.reset();

  // What it sent and printed before it died still counts. A child that it forked may hold the
  // socket and the pipe, so neither is read to its end.
  socket_.socket().Shutdown();
  while (std::optional<Frame> frame = socket_.TryReceive()) {
    if (!HandleFrame(*std::move(frame))) break;
  }
  for (int reads = 0; reads < 64 && ReadSomeOutput() > 0;) ++reads;

  Death death{.activity = status().activity};
  death.last_output = options_.log->Read(std::min(printed_, kLastOutputBytes)).text();
  death.cause = Explain(*ending, death.last_output);
  const std::string stacks = ToUtf8(worker::ReportIn(status(), status().crash_report_bytes));
  if (!stacks.empty()) {
    const bool is_mid_line = !death.last_output.empty() && !death.last_output.ends_with('\n');
    const std::string report =
        absl::StrCat(is_mid_line ? "\n" : "", "daglane: the actor has crashed.\n", stacks);
    options_.log->Append(report);
    death.last_output += report;
  }
  co_return death;
}

std::string WorkerProcess::Explain(std::string_view exit, std::string_view last_output) const {
  if (!fatal_error_.empty()) return fatal_error_;
  if (constructed_.ready()) {
    if (IsError(constructed_.value())) return std::string(ToStatus(constructed_.value()).message());
  } else if (!stopping_ && !last_output.empty()) {
    // An interpreter that cannot import the package ends like this.
    const std::string_view output = absl::StripTrailingAsciiWhitespace(last_output);
    return absl::StrCat("its worker ", exit, " while starting.", kLastPrinted,
                        Quote(output.substr(output.rfind('\n') + 1)), ".");
  }
  return absl::StrCat("its worker ", stopping_ ? "was stopped" : exit, ".");
}

void WorkerProcess::FailCommands(const Death& death) {
  const v1::Placement& placement = options_.placement;
  death_error_ =
      PackError({.code = ErrorCode::kActorDied,
                 .message = absl::StrCat("actor ", Quote(placement.name()), " (node ",
                                         Printable(placement.node()), ") died: ", death.cause),
                 .actor = placement.name(),
                 .node = placement.node(),
                 .traceback = death.last_output});
  death_.Set(death.cause);
  while (!connections_.empty()) EndConnection(connections_.begin()->first, death_error_);
  held_.reset();
  socket_.FinishSending();
  for (auto& on_reply : std::exchange(unanswered_, {})) on_reply(death_error_);
  for (const auto& [id, reply] : std::exchange(urgent_replies_, {})) reply.Set(death_error_);
}

}  // namespace daglane::daemon
