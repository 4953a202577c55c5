// The node's actors by name, whoever owns them.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "daemon/supervisor/supervised_actor.h"

namespace daglane::daemon {

// Thread-safe. An actor that has died stays here until it is stopped.
class ActorTable {
 public:
  using DeathHandler = std::function<void(const WorkerProcess&, const Death&)>;
  using NoticeHandler = std::function<void(uint32_t deployment, const Value&)>;

  ActorTable(DeathHandler on_death, NoticeHandler on_notice)
      : on_death_(std::move(on_death)), on_notice_(std::move(on_notice)) {}

  struct Request {
    const v1::ActorDef& def;
    // The actor takes the name in this.
    const v1::Placement& placement;
  };

  // Starts actors in order, adding each to `started`, and waits for no constructor. If others have
  // taken their GPUs since they were placed, it starts none and fails with kOutOfRange.
  absl::Status Start(std::span<const Request> requests, const std::shared_ptr<LogForwarder>& echo,
                     const std::shared_ptr<const void>& keeper, std::vector<ActorPtr>& started);

  // Refuses to start any more, and returns those that there are.
  std::vector<ActorPtr> Seal();

  // Ends the workers side by side, within kExitGrace, and returns once they are gone.
  void Stop(std::span<const ActorPtr> actors);

  // An `instance` of 0 stands for any.
  absl::StatusOr<ActorPtr> Find(std::string_view name, uint32_t instance = 0) const;

  // Sorted by name.
  std::vector<ActorPtr> All() const;

  // One that has died keeps its name until it is stopped, but its GPUs are free.
  std::vector<v1::Placement> Residents() const;

  // The logs of the actor called `name`, or of those that the graph called `name` declared. For
  // each name it is the log of the latest actor to have it.
  std::vector<std::shared_ptr<const LogBuffer>> Logs(std::string_view name) const;

 private:
  static constexpr size_t kEndedLogsKept = 64;

  absl::Status CheckGpus(std::span<const Request> requests) const;

  const DeathHandler on_death_;
  const NoticeHandler on_notice_;

  // Held through Start, and taken first.
  std::mutex start_mutex_;
  bool sealed_ = false;

  mutable std::mutex mutex_;
  std::map<std::string, ActorPtr, std::less<>> actors_;
  // The names of those that are being stopped, for which a namesake waits.
  std::set<std::string> leaving_;
  std::condition_variable left_;
  // Oldest first.
  std::deque<std::shared_ptr<const LogBuffer>> ended_logs_;
};

}  // namespace daglane::daemon
