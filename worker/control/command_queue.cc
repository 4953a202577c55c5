#include "worker/control/command_queue.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/base/limits.h"
#include "core/value/error_value.h"

namespace daglane::worker {

void KillProcessGroup() {
  // A worker that was started by hand is in somebody else's group.
  kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
  std::abort();
}

Mailbox::Mailbox(const Link& link, std::shared_ptr<Doorbell> doorbell, Watchdog& watchdog)
    : link_(link), doorbell_(std::move(doorbell)) {
  std::thread([this, &watchdog] { ReadCommands(watchdog); }).detach();
}

std::optional<Letter> Mailbox::Take() {
  const std::scoped_lock lock(mutex_);
  if (ended_) return std::nullopt;
  Letter letter = std::move(commands_.front());
  commands_.pop_front();
  --pending_;
  return letter;
}

void Mailbox::Notify(uint32_t graph, const Value& value) {
  internal::Notice notice;
  notice.set_graph(graph);
  Send(notice.SerializeAsString(), value);
}

void Mailbox::ExitWithCause(std::string_view cause) {
  internal::Notice notice;
  notice.set_fatal_error(cause);
  Send(notice.SerializeAsString(), {});
  KillProcessGroup();
}

bool Mailbox::Send(std::string_view message, const Value& value) {
  const std::scoped_lock lock(send_mutex_);
  return link_.Send(message, value).ok();
}

void Mailbox::ReadCommands(Watchdog& watchdog) {
  for (absl::StatusOr<Frame> frame; (frame = link_.Receive()).ok(); doorbell_->Ring()) {
    Letter letter{.value = std::move(frame->value), .fds = std::move(frame->fds)};
    if (!letter.command.ParseFromString(frame->message))
      letter.value = ToErrorValue(absl::InternalError("a command arrived damaged"));
    if (letter.command.has_uninstall()) watchdog.Abort(letter.command.uninstall());
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(letter));
    ++pending_;
  }
  {
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    ++pending_;
  }
  doorbell_->Ring();
  watchdog.Abort(std::nullopt);
  std::this_thread::sleep_for(kExitGrace);
  KillProcessGroup();
}

}  // namespace daglane::worker
