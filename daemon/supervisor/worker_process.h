// The daemon's side of one worker: starts it, carries its commands, keeps its log and sees it die.
//
// Each worker has one thread here that sends and one that listens, so a worker that is frozen or
// slow holds up nothing else in the daemon.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "core/base/cancellation.h"
#include "core/base/subprocess.h"
#include "daemon/supervisor/log_buffer.h"
#include "daglane/internal/control.pb.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/doorbell.h"
#include "transport/ipc/waiter.h"
#include "worker/control/status_page.h"

namespace daglane::daemon {

// A command's result, or an error value. It always comes, if only to say that the worker died.
using Reply = std::shared_future<Value>;

// Waits for a reply, and returns its error if it is one.
absl::Status AwaitReply(const Reply& reply, const Cancelled& cancelled);

// Descriptors to send with a command, and whatever keeps them open until then.
struct Descriptors {
  std::vector<int> fds;
  std::shared_ptr<const void> keeper;
};

struct Death {
  // "its worker was killed by signal 11 (SIGSEGV)."
  std::string cause;
  worker::Activity activity;
  std::string last_output;
  // Another worker has taken its place.
  bool is_replaced = false;
};

// Thread-safe.
class WorkerProcess {
 public:
  struct Options {
    const v1::ActorDef& def;
    // Its name there is the one by which the daemon knows it.
    v1::Placement placement;
    std::shared_ptr<LogBuffer> log;
    // Kept until the worker has gone: the files that it runs from.
    std::shared_ptr<const void> keeper;
    // How long its first command, and so its constructor, is held back.
    Clock::duration delay;
    // Called on the listening thread if it dies unasked, before anybody else hears of that. It is
    // told whether the constructor had succeeded, and the cause, and says whether it has replaced
    // it.
    std::function<bool(bool, std::string_view)> replace;
    // Called once, on that thread, however the worker ends.
    std::function<void(const WorkerProcess&, const Death&)> on_death;
    // Called on that thread too, with each Notice's graph and value.
    std::function<void(uint32_t, const Value&)> on_notice;
  };

  // Returns without waiting for the constructor.
  static absl::StatusOr<std::shared_ptr<WorkerProcess>> Start(Options options);

  ~WorkerProcess();

  const std::string& name() const { return placement_.name(); }
  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }
  const worker::StatusPage& status() const {
    return *reinterpret_cast<const worker::StatusPage*>(status_.data());
  }
  // By a signal or a debugger.
  bool IsStopped() const;
  // Null if the constructor succeeded.
  const Reply& constructed() const { return constructed_; }
  v1::ActorInfo Describe() const;

  // Commands are carried out in the order in which they are sent.
  Reply Send(const internal::Command& command, Value value = {}, Descriptors descriptors = {});

  // As if it had crashed. It returns once the death has been dealt with.
  void Crash();

  // Asks it to finish its method, destroy its actor and exit.
  void BeginStop();
  // Waits for that, kills it at the deadline, and returns once it is gone and on_death has
  // returned.
  void FinishStop(Deadline deadline);

 private:
  struct Outgoing {
    std::string message;
    Value value;
    Descriptors descriptors;
  };

  WorkerProcess(Options options, ChildProcess process, ControlSocket link, UniqueFd output,
                std::shared_ptr<Doorbell> doorbell, Mapping status);

  void SendCommands(Clock::duration delay);
  void Listen();
  // Both are false when there is no more to come.
  bool ReadReply();
  bool ReadOutput();
  // Requires `mutex_`.
  std::string Explain(std::string_view exit, std::string_view last_output) const;
  void HandleExit();

  const v1::Placement placement_;
  const std::string code_;
  const std::function<bool(bool, std::string_view)> replace_;
  const std::function<void(const WorkerProcess&, const Death&)> on_death_;
  const std::function<void(uint32_t, const Value&)> on_notice_;
  const ChildProcess process_;
  const ControlSocket link_;
  const UniqueFd output_;
  const std::shared_ptr<Doorbell> doorbell_;
  const Mapping status_;
  const std::shared_ptr<LogBuffer> log_;
  // How much of the log is this worker's.
  size_t printed_ = 0;
  // Why it ended itself, if it said. Only the listening thread uses this.
  std::string fatal_error_;
  std::shared_ptr<const void> keeper_;
  Reply constructed_;

  mutable std::mutex mutex_;
  std::condition_variable outbox_changed_;
  std::deque<Outgoing> outbox_;
  std::deque<std::promise<Value>> unanswered_;
  bool stopping_ = false;
  // The error that every command gets once it has died.
  Value death_error_;

  std::once_flag stopped_;
  std::jthread sender_;
  std::jthread listener_;
};

using WorkerPtr = std::shared_ptr<WorkerProcess>;

}  // namespace daglane::daemon
