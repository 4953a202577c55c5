#include "daemon/supervisor/actor_table.h"

#include <ranges>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "scheduler/passes/gpu_pool.h"

namespace daglane::daemon {

absl::Status ActorTable::Start(std::span<const Request> requests,
                               const std::shared_ptr<LogForwarder>& echo,
                               const std::shared_ptr<const void>& keeper,
                               std::vector<ActorPtr>& started) {
  const std::scoped_lock starting(start_mutex_);
  if (sealed_) return absl::UnavailableError("the daemon is stopping");
  RETURN_IF_ERROR(CheckGpus(requests));
  for (const auto& [def, placement] : requests) {
    std::unique_lock lock(mutex_);
    left_.wait(lock, [&] { return !leaving_.contains(placement.name()); });
    if (actors_.contains(placement.name()))
      return absl::AlreadyExistsError("there is already an actor called " +
                                      Quote(placement.name()) + ".");
    ASSIGN_OR_RETURN(ActorPtr actor,
                     SupervisedActor::Start({def, placement, echo, keeper, on_death_, on_notice_}));
    actors_.emplace(actor->name(), actor);
    started.push_back(std::move(actor));
  }
  return absl::OkStatus();
}

absl::Status ActorTable::CheckGpus(std::span<const Request> requests) const {
  std::map<std::string, int> load;
  for (const Request& request : requests) {
    for (const std::string& gpu : request.placement.gpus())
      load[gpu] += scheduler::ToShare(request.placement.gpu_share());
  }
  if (load.empty()) return absl::OkStatus();
  for (const v1::Placement& resident : Residents()) {
    for (const std::string& gpu : resident.gpus()) {
      load[gpu] += scheduler::ToShare(resident.gpu_share());
      if (load[gpu] > scheduler::kWholeGpu)
        return absl::OutOfRangeError(absl::StrCat("another actor has just taken ", gpu, "."));
    }
  }
  return absl::OkStatus();
}

std::vector<ActorPtr> ActorTable::Seal() {
  const std::scoped_lock starting(start_mutex_);
  sealed_ = true;
  return All();
}

void ActorTable::Stop(std::span<const ActorPtr> actors) {
  auto is_listed = [this](const ActorPtr& actor) {
    const auto found = actors_.find(actor->name());
    return found != actors_.end() && found->second == actor;
  };
  std::unique_lock lock(mutex_);
  for (const ActorPtr& actor : actors) {
    if (is_listed(actor)) leaving_.insert(actor->name());
  }
  lock.unlock();

  for (const ActorPtr& actor : actors) actor->BeginStop();
  const Deadline deadline = Clock::now() + kExitGrace;
  for (const ActorPtr& actor : actors) actor->FinishStop(deadline);

  lock.lock();
  for (const ActorPtr& actor : actors) {
    if (!is_listed(actor)) continue;
    actors_.erase(actor->name());
    leaving_.erase(actor->name());
    ended_logs_.push_back(actor->log());
    if (ended_logs_.size() > kEndedLogsKept) ended_logs_.pop_front();
  }
  left_.notify_all();
}

std::vector<v1::Placement> ActorTable::Residents() const {
  std::vector<v1::Placement> residents;
  for (const ActorPtr& actor : All()) {
    v1::Placement& resident = residents.emplace_back(actor->placement());
    if (!resident.gpus().empty() && actor->Describe().state() == v1::STATE_FAILED)
      resident.set_gpu_share(0);
  }
  return residents;
}

absl::StatusOr<ActorPtr> ActorTable::Find(std::string_view name, uint32_t instance) const {
  const std::scoped_lock lock(mutex_);
  const auto found = actors_.find(name);
  if (found != actors_.end() && (instance == 0 || instance == found->second->instance()))
    return found->second;
  if (instance != 0) return absl::AbortedError("actor " + Quote(name) + " has been stopped.");
  return absl::NotFoundError(
      absl::StrCat("there is no actor called ", Quote(name), ".",
                   Suggest(name, std::views::keys(actors_), std::identity())));
}

std::vector<ActorPtr> ActorTable::All() const {
  const std::scoped_lock lock(mutex_);
  const auto actors = std::views::values(actors_);
  return {actors.begin(), actors.end()};
}

std::vector<std::shared_ptr<const LogBuffer>> ActorTable::Logs(std::string_view name) const {
  const std::string prefix = absl::StrCat(name, "/");
  std::map<std::string_view, std::shared_ptr<const LogBuffer>> latest;
  auto consider = [&](const std::shared_ptr<const LogBuffer>& log) {
    if (log->actor() == name || log->actor().starts_with(prefix)) latest[log->actor()] = log;
  };
  const std::scoped_lock lock(mutex_);
  for (const auto& log : ended_logs_) consider(log);
  for (const ActorPtr& actor : std::views::values(actors_)) consider(actor->log());
  const auto logs = std::views::values(latest);
  return {logs.begin(), logs.end()};
}

}  // namespace daglane::daemon
