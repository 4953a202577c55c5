#include "worker/control/command_queue.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/base/limits.h"
#include "core/base/thread.h"
#include "core/value/error_value.h"
#include "worker/stack/stack_reporter.h"

namespace daglane::worker {

void KillProcessGroup() {
  // A worker that was started by hand is in somebody else's group.
  kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
  std::abort();
}

absl::Status CommandQueue::StartReading(CommunicatorWatchdog& watchdog) {
  return StartDetachedThread("daglane-control", [this, &watchdog] { ReadCommands(watchdog); });
}

std::optional<ReceivedCommand> CommandQueue::Take() {
  const std::scoped_lock lock(mutex_);
  if (ended_) return std::nullopt;
  ReceivedCommand received = std::move(commands_.front());
  commands_.pop_front();
  --pending_;
  return received;
}

void CommandQueue::Notify(uint32_t deployment, const Value& value) {
  internal::Notice notice;
  notice.set_deployment(deployment);
  Send(notice.SerializeAsString(), value);
}

void CommandQueue::NotifyFinished(uint64_t connection) {
  internal::Notice notice;
  notice.set_finished_connection(connection);
  Send(notice.SerializeAsString(), {});
}

void CommandQueue::NotifyJoin(const internal::GroupMessage::Join& join, int socket) {
  internal::Notice notice;
  *notice.mutable_join() = join;
  Send(notice.SerializeAsString(), {}, {&socket, 1});
}

void CommandQueue::ExitWithCause(std::string_view cause) {
  internal::Notice notice;
  notice.set_fatal_error(cause);
  Send(notice.SerializeAsString(), {});
  KillProcessGroup();
}

void CommandQueue::RequestExit() {
  internal::Notice notice;
  notice.set_exits(true);
  Send(notice.SerializeAsString(), {});
  End();
}

void CommandQueue::End() {
  {
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    ++pending_;
  }
  doorbell_->Ring();
}

void CommandQueue::RunUrgent(const internal::UrgentCommand& command) {
  if (command.has_cancel())
    cancelled_calls_.Add(command.cancel().source(), command.cancel().number());
  internal::Notice notice;
  notice.set_urgent_command(command.id());
  Send(notice.SerializeAsString(),
       command.report_stacks() ? Value::Bytes(ReportAllStacks()) : Value());
}

bool CommandQueue::Send(std::string_view message, const Value& value, std::span<const int> fds) {
  const std::scoped_lock lock(send_mutex_);
  return link_.Send(message, value, fds).ok();
}

void CommandQueue::ReadCommands(CommunicatorWatchdog& watchdog) {
  for (absl::StatusOr<Frame> frame; (frame = link_.Receive()).ok(); doorbell_->Ring()) {
    ReceivedCommand received{.value = std::move(frame->value), .fds = std::move(frame->fds)};
    if (!received.command.ParseFromString(frame->message))
      received.value = ToErrorValue(absl::InternalError("a command arrived damaged"));
    if (received.command.has_urgent()) {
      RunUrgent(received.command.urgent());
      continue;
    }
    if (received.command.has_uninstall()) watchdog.Abort(received.command.uninstall());
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(received));
    ++pending_;
  }
  End();
  watchdog.Abort(std::nullopt);
  std::this_thread::sleep_for(kExitGrace);
  KillProcessGroup();
}

}  // namespace daglane::worker
