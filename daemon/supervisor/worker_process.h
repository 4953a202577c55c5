// The daemon's side of one worker: it carries the worker's commands, keeps its log and sees it die.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "core/async/future.h"
#include "daemon/supervisor/log_buffer.h"
#include "daemon/supervisor/worker_launcher.h"
#include "daglane/internal/control.pb.h"
#include "transport/ipc/async_control_socket.h"
#include "worker/status/status_page.h"

namespace daglane::daemon {

// A command's result, or an error value. It always comes, if only to say that the worker died.
using Reply = Future<Value>;

struct Death {
  // "its worker was killed by signal 11 (SIGSEGV)."
  std::string cause;
  worker::Activity activity;
  // The end of what it printed, and then its stacks if it crashed.
  std::string last_output;
  // Another worker has taken its place.
  bool is_replaced = false;
};

// A worker's request to join a process group.
struct JoinRequest {
  internal::GroupMessage::Join join;
  ControlSocket socket;
  // It is set to the cause once the worker has died.
  Future<std::string> death;
};

// It belongs to the control loop.
class WorkerProcess {
 public:
  // Gets each Notice's deployment and value.
  using NoticeHandler = std::function<void(uint32_t deployment, const Value&)>;
  using JoinHandler = std::function<void(JoinRequest)>;

  struct Options {
    v1::Placement placement;
    std::shared_ptr<LogBuffer> log;
    // How long its commands, and so its constructor, are held back.
    Clock::duration delay{};
    NoticeHandler on_notice;
    JoinHandler on_join;
    // Called when the actor asks to end for good.
    std::function<void()> on_exit;
  };

  // Takes what it needs from `launched`.
  WorkerProcess(LaunchedWorker& launched, Options options);

  int pid() const { return process_->pid(); }
  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }
  const worker::StatusPage& status() const {
    return *reinterpret_cast<const worker::StatusPage*>(status_.data());
  }
  bool IsStopped() const { return IsProcessStopped(pid()); }
  // Whether the actor has asked to end for good.
  bool is_exiting() const { return is_exiting_; }
  // Its value is null if the constructor succeeded.
  const Reply& constructed() const { return constructed_; }
  // Null until FailCommands.
  const Value& death_error() const { return death_error_; }

  // Commands are carried out in the order in which they are sent. `on_reply` may be called before
  // this returns, and must not use the worker.
  void Send(OutgoingFrame command, absl::AnyInvocable<void(Value)> on_reply);
  Reply Send(OutgoingFrame command);
  Reply Send(const internal::Command& command);
  // The worker carries this out ahead of the others, once it has started.
  Reply SendUrgent(internal::UrgentCommand urgent);
  // The worker removes that graph before it starts any call that is made after this returns.
  void Uninstall(uint32_t deployment);

  // Gives it its end of a connection for ordinary calls. If that fails, or once the worker has
  // died, `on_end` gets the error. It gets a death before anything else hears of that. `keeper` is
  // held until then, or until the connection has closed and its last call has run.
  using EndHandler = std::weak_ptr<const std::function<void(const Value&)>>;
  void Accept(Descriptors end, EndHandler on_end, std::shared_ptr<void> keeper);

  // Asks it to finish its method, destroy its actor and exit, and kills it after kExitGrace.
  void Stop();
  void Kill() const { process_->Kill(); }

  // Await it once. It returns when the process has been reaped. Its commands then stay unanswered
  // until FailCommands, because their error says whether the actor is being restarted.
  Async<Death> AwaitExit();
  void FailCommands(const Death& death);

 private:
  struct Connection {
    EndHandler on_end;
    std::shared_ptr<void> keeper;
  };

  void SendOrHold(OutgoingFrame command);
  void EndConnection(uint64_t connection, const Value& error);
  Async<> SendHeldCommands(Clock::duration delay);
  Async<> ReadReplies();
  // False if the worker has broken the protocol.
  bool HandleFrame(Frame frame);
  Async<> ReadOutput();
  // Returns what read does.
  ssize_t ReadSomeOutput();
  void KillAfterGrace();
  std::string Explain(std::string_view exit, std::string_view last_output) const;

  const Options options_;
  const std::unique_ptr<ChildProcess> process_;
  AsyncControlSocket socket_;
  const UniqueFd output_;
  const std::shared_ptr<Doorbell> doorbell_;
  const Mapping status_;

  Reply constructed_;
  // The commands that wait for the delay to pass. It is null afterwards.
  std::optional<std::vector<OutgoingFrame>> held_;
  std::deque<absl::AnyInvocable<void(Value)>> unanswered_;
  // By id.
  std::map<uint64_t, Reply> urgent_replies_;
  uint64_t num_urgent_commands_ = 0;
  std::map<uint64_t, Connection> connections_;
  uint64_t num_connections_ = 0;
  // How much of the log is this worker's.
  size_t printed_ = 0;
  // Why it ended itself, if it said.
  std::string fatal_error_;
  bool is_exiting_ = false;
  bool stopping_ = false;
  Value death_error_;
  Future<std::string> death_;
  std::optional<Timer> kill_timer_;
  AsyncScope scope_;
};

using WorkerPtr = std::shared_ptr<WorkerProcess>;

}  // namespace daglane::daemon
