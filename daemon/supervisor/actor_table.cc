#include "daemon/supervisor/actor_table.h"

#include <ranges>

#include "core/value/error_value.h"
#include "scheduler/passes/gpu_pool.h"

namespace daglane::daemon {

Async<absl::Status> ActorTable::Admit(std::vector<SupervisedActor::Options> requests,
                                      std::vector<ActorPtr>& admitted) {
  auto has_stopping_namesake = [this](const SupervisedActor::Options& request) {
    const auto found = actors_.find(request.placement.name());
    return found != actors_.end() && found->second->is_stopping();
  };
  co_await removed_.Until([&] { return std::ranges::none_of(requests, has_stopping_namesake); });
  if (sealed_) co_return absl::UnavailableError("the daemon is stopping");
  CO_RETURN_IF_ERROR(CheckGpus(requests));
  for (SupervisedActor::Options& request : requests) {
    const std::string name = request.placement.name();
    if (actors_.contains(name))
      co_return absl::AlreadyExistsError("there is already an actor called " + Quote(name) + ".");
    admitted.push_back(std::make_shared<SupervisedActor>(context_, std::move(request)));
    actors_.emplace(name, admitted.back());
  }
  co_return absl::OkStatus();
}

absl::Status ActorTable::CheckGpus(std::span<const SupervisedActor::Options> requests) const {
  std::map<std::string, int> load;
  for (const SupervisedActor::Options& request : requests) {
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
  sealed_ = true;
  const auto actors = std::views::values(actors_);
  return {actors.begin(), actors.end()};
}

void ActorTable::Stop(std::span<const ActorPtr> actors) {
  for (const ActorPtr& actor : actors) {
    if (actor->is_stopping()) continue;
    actor->Stop();
    scope_.Spawn(RemoveOnceEnded(actor));
  }
}

Async<> ActorTable::RemoveOnceEnded(ActorPtr actor) {
  co_await actor->AwaitEnd();
  actors_.erase(actor->name());
  if (actor->worker() != nullptr) ended_logs_.push_back(actor->log());
  if (ended_logs_.size() > kEndedLogsKept) ended_logs_.pop_front();
  removed_.NotifyAll();
}

Async<> ActorTable::AwaitRemoved(std::vector<ActorPtr> actors) {
  for (const ActorPtr& actor : actors) co_await removed_.Until([&] { return !Contains(actor); });
}

bool ActorTable::Contains(const ActorPtr& actor) const {
  const auto found = actors_.find(actor->name());
  return found != actors_.end() && found->second == actor;
}

std::vector<v1::Placement> ActorTable::Residents() const {
  std::vector<v1::Placement> residents;
  for (const ActorPtr& actor : std::views::values(actors_)) {
    v1::Placement& resident = residents.emplace_back(actor->placement());
    resident.set_has_ended(actor->worker() != nullptr && IsError(actor->worker()->death_error()));
    if (resident.has_ended()) resident.set_gpu_share(0);
  }
  return residents;
}

absl::StatusOr<ActorPtr> ActorTable::Find(std::string_view name, uint32_t instance) const {
  const auto found = actors_.find(name);
  if (found != actors_.end() && found->second->worker() != nullptr &&
      (instance == 0 || instance == found->second->instance()))
    return found->second;
  if (instance != 0) return absl::AbortedError("actor " + Quote(name) + " has been stopped.");
  return absl::NotFoundError(
      absl::StrCat("there is no actor called ", Quote(name), ".",
                   Suggest(name, std::views::keys(actors_), std::identity())));
}

std::vector<ActorPtr> ActorTable::All() const {
  std::vector<ActorPtr> launched;
  for (const ActorPtr& actor : std::views::values(actors_)) {
    if (actor->worker() != nullptr) launched.push_back(actor);
  }
  return launched;
}

std::vector<std::shared_ptr<const LogBuffer>> ActorTable::Logs(std::string_view name) const {
  const std::string prefix = absl::StrCat(name, "/");
  std::map<std::string_view, std::shared_ptr<const LogBuffer>> latest;
  auto consider = [&](const std::shared_ptr<const LogBuffer>& log) {
    if (log->actor() == name || log->actor().starts_with(prefix) ||
        log->actor().starts_with(absl::StrCat(name, ":v")))
      latest[log->actor()] = log;
  };
  for (const auto& log : ended_logs_) consider(log);
  for (const ActorPtr& actor : std::views::values(actors_)) consider(actor->log());
  const auto logs = std::views::values(latest);
  return {logs.begin(), logs.end()};
}

}  // namespace daglane::daemon
