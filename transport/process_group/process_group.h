// One rank of a process group: its channels, and the socket on which its daemon brings those and
// then the news of the other ranks. GroupMessage in control.proto has what is said there.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "transport/ipc/control_socket.h"
#include "transport/process_group/collectives.h"
#include "transport/process_group/point_to_point.h"

namespace daglane::group {

// Thread-safe. A thread of its own keeps it until the group has ended, which is after every rank
// has left, since another rank may still need what is in its channels.
class ProcessGroup {
 public:
  using ShowWait = std::function<void(std::string_view)>;

  static absl::StatusOr<std::shared_ptr<ProcessGroup>> Start(ControlSocket daemon,
                                                             ShowWait show_wait);

  // Says whether the channels are open. They are once every rank has joined.
  absl::StatusOr<bool> AwaitOpen(Deadline until);

  // These three require that.
  RankContext& context() { return *context_; }
  Collectives& collectives() { return *collectives_; }
  PointToPoint& point_to_point() { return *point_to_point_; }

  void NoteCall(std::string_view method);
  // Tells the other ranks that a method has raised on this one.
  void NoteRaise(ExecutionId execution, std::string_view method, std::string_view reason);
  // Tells them that this rank will begin no more operations.
  void Leave();
  // Ends the group on every rank, and returns the first such cause.
  absl::Status Fail(const absl::Status& cause);

  // Requires that it is open. It fails if a death or a raise would fail a collective in that
  // execution.
  absl::Status Check(ExecutionId execution);

 private:
  ProcessGroup(ControlSocket daemon, ShowWait show_wait)
      : daemon_(std::move(daemon)), show_wait_(std::move(show_wait)) {}

  // Returns why the group has ended.
  absl::Status Listen();
  absl::Status Open(const internal::Install& install, std::vector<UniqueFd> fds);
  // Requires the lock. If the daemon has gone, Listen finds that out.
  void Send(const internal::GroupMessage& message) const;

  const ControlSocket daemon_;
  const ShowWait show_wait_;

  std::mutex mutex_;
  std::condition_variable changed_;
  absl::Status failure_;
  bool has_left_ = false;
  // First for the collectives, and then for sends and receives.
  std::vector<std::unique_ptr<Lane>> lanes_;
  // These are set together, once both lanes are open.
  std::unique_ptr<RankContext> context_;
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<PointToPoint> point_to_point_;
};

}  // namespace daglane::group
