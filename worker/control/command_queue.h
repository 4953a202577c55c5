// The daemon's commands, on their way to the thread that runs the actor, and the way back.
//
// A second thread reads them off the socket, so that the daemon never waits for a method to return,
// and so that the worker ends even if one never does. That thread carries out urgent commands. It
// also aborts the communicators of a graph that is ending, since a method may be waiting for them.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "daglane/internal/control.pb.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/doorbell.h"
#include "worker/control/cancelled_calls.h"
#include "worker/control/communicator_watchdog.h"

namespace daglane::worker {

// Ends this process, and every process that the actor started.
[[noreturn]] void KillProcessGroup();

// A frame, with its message parsed. If that failed, the value is an error.
struct ReceivedCommand {
  internal::Command command;
  Value value;
  std::vector<UniqueFd> fds;
};

// Lives until the process ends.
class CommandQueue {
 public:
  CommandQueue(const ControlSocket& link, std::shared_ptr<Doorbell> doorbell)
      : link_(link), doorbell_(std::move(doorbell)) {}

  // Starts the second thread. Call it once.
  absl::Status StartReading(CommunicatorWatchdog& watchdog);

  // Whether there is a command, or the socket has ended.
  bool pending() const { return pending_ != 0; }

  bool has_ended() const { return ended_; }

  CancelledCalls& cancelled_calls() { return cancelled_calls_; }

  // Requires pending(). Nothing if the socket has ended, even if commands remain.
  std::optional<ReceivedCommand> Take();

  // Any thread may call these. Answer is false if the daemon has gone.
  bool Answer(const Value& value) { return Send("", value); }
  void Notify(uint32_t deployment, const Value& value);
  void NotifyFinished(uint64_t connection);
  // `socket` is the daemon's end of the one for that process group.
  void NotifyJoin(const internal::GroupMessage::Join& join, int socket);
  // Tells the daemon what to report as the cause of this worker's death, and ends the worker.
  [[noreturn]] void ExitWithCause(std::string_view cause);
  // Has the daemon remove the actor, and the worker stop once the present method has returned.
  void RequestExit();

 private:
  [[noreturn]] void ReadCommands(CommunicatorWatchdog& watchdog);
  void RunUrgent(const internal::UrgentCommand& command);
  void End();
  bool Send(std::string_view message, const Value& value, std::span<const int> fds = {});

  const ControlSocket& link_;
  std::mutex send_mutex_;
  std::shared_ptr<Doorbell> doorbell_;
  std::atomic<size_t> pending_ = 0;
  std::mutex mutex_;
  std::deque<ReceivedCommand> commands_;
  std::atomic<bool> ended_ = false;
  CancelledCalls cancelled_calls_;
};

}  // namespace daglane::worker
