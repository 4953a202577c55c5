// The node's actors by name, whoever owns them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/supervisor/supervised_actor.h"

namespace daglane::daemon {

// It belongs to the control loop. An actor that has died stays here until it is stopped.
class ActorTable {
 public:
  explicit ActorTable(SupervisedActor::Context context) : context_(std::move(context)) {}

  // Gives new actors their names and GPUs, in order, and adds each to `admitted`. The caller then
  // launches them, and must stop them in the end. It first waits for namesakes that are stopping.
  // If others have taken the GPUs since these were placed, it admits none and fails with
  // kOutOfRange.
  Async<absl::Status> Admit(std::vector<SupervisedActor::Options> requests,
                            std::vector<ActorPtr>& admitted);

  // Refuses to admit any more, and returns those that there are.
  std::vector<ActorPtr> Seal();

  // Ends the workers side by side, within kExitGrace, and then removes the actors.
  void Stop(std::span<const ActorPtr> actors);
  Async<> AwaitRemoved(std::vector<ActorPtr> actors);

  // These two leave out an actor that has no process yet. An `instance` of 0 stands for any.
  absl::StatusOr<ActorPtr> Find(std::string_view name, uint32_t instance = 0) const;
  // Sorted by name.
  std::vector<ActorPtr> All() const;

  // An actor that has died keeps its name until it is stopped, but its GPUs are free.
  std::vector<v1::Placement> Residents() const;

  // The logs of the actor called `name`, or of those that the graph called `name` declared. For
  // each name it is the log of the latest actor to have it.
  std::vector<std::shared_ptr<const LogBuffer>> Logs(std::string_view name) const;

 private:
  static constexpr size_t kEndedLogsKept = 64;

  absl::Status CheckGpus(std::span<const SupervisedActor::Options> requests) const;
  bool Contains(const ActorPtr& actor) const;
  Async<> RemoveOnceEnded(ActorPtr actor);

  const SupervisedActor::Context context_;
  bool sealed_ = false;
  std::map<std::string, ActorPtr, std::less<>> actors_;
  AsyncCondition removed_;
  // Oldest first.
  std::deque<std::shared_ptr<const LogBuffer>> ended_logs_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
