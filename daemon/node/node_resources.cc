#include "daemon/node/node_resources.h"

#include <algorithm>
#include <ranges>

namespace daglane::daemon {

NodeResources::NodeResources(Options options, Threads& threads, WorkerProcess::JoinHandler on_join,
                             SupervisedActor::ExitHandler on_exit)
    : options_(std::move(options)),
      threads_(threads),
      files_(std::make_shared<FileCache>(options_.cache)),
      actors_({.threads = threads,
               .on_death =
                   [this](const WorkerProcess& worker, const Death& death) {
                     for (const Registration& each : std::views::values(parts_))
                       each.observer->OnDeath(worker, death);
                   },
               .on_notice =
                   [this](uint32_t deployment, const Value& value) {
                     if (const auto found = parts_.find(deployment); found != parts_.end())
                       found->second.observer->OnNotice(value);
                   },
               .on_join = std::move(on_join),
               .on_exit = std::move(on_exit)}) {}

Async<absl::StatusOr<NodeResources::DeliveryPtr>> NodeResources::BeginDelivery(
    v1::SendFilesRequest manifest) const {
  auto begin = [cache = files_, manifest = std::move(manifest)] {
    return absl::StatusOr<DeliveryPtr>(cache->Begin(manifest));
  };
  while (true) {
    CO_ASSIGN_OR_RETURN(DeliveryPtr delivery, co_await threads_.pool().Run(begin));
    if (delivery != nullptr) co_return delivery;
    co_await Sleep(std::chrono::milliseconds(20));
  }
}

Async<absl::StatusOr<TreePtr>> NodeResources::FindFiles(std::string root) const {
  if (root.empty()) co_return nullptr;
  co_return co_await threads_.pool().Run([files = files_, root] { return files->Find(root); });
}

std::shared_ptr<ShmReservation> NodeResources::ReservationOf(uint32_t instance, uint32_t version) {
  std::erase_if(reservations_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ShmReservation> reservation = reservations_[{instance, version}].lock();
  if (reservation == nullptr)
    reservations_[{instance, version}] = reservation = std::make_shared<ShmReservation>(budget());
  return reservation;
}

absl::Status NodeResources::Register(PartObserver& observer, const internal::NodePlan& node_plan) {
  if (draining_)
    return absl::UnavailableError("the daemon of node " + Quote(node().name()) + " is stopping.");
  Registration registration{&observer, node_plan.name(), node_plan.execution_order()};
  for (const internal::NodePlan::Member& member : node_plan.members()) {
    if (!member.install().ranks().empty()) registration.ranked.insert(member.placement().name());
  }
  for (const Registration& other : std::views::values(parts_)) {
    if (other.execution_order == registration.execution_order || other.observer->ended()) continue;
    const auto shared = std::ranges::find_first_of(registration.ranked, other.ranked);
    if (shared == registration.ranked.end()) continue;
    return BadGraph("", "the actor ", Quote(*shared), " is in a communicator of graph ",
                    Quote(other.name),
                    ", whose executions another process puts in order, so the two graphs could "
                    "deadlock. Compile both from one client, or publish both through one daemon.");
  }
  // Like a GPU that has just been taken, this calls for another try.
  const bool is_new = parts_.emplace(node_plan.deployment(), std::move(registration)).second;
  return is_new ? absl::OkStatus() : absl::OutOfRangeError("another graph has the same number.");
}

void NodeResources::Unregister(uint32_t deployment, const PartObserver& observer) {
  const auto found = parts_.find(deployment);
  if (found != parts_.end() && found->second.observer == &observer) parts_.erase(found);
}

void NodeResources::Drain() {
  draining_ = true;
  for (const Registration& each : std::views::values(parts_)) each.observer->OnDrain();
}

bool NodeResources::AllPartsHaveEnded() const {
  return std::ranges::all_of(std::views::values(parts_), &PartObserver::ended,
                             &Registration::observer);
}

std::vector<ActorPtr> NodeResources::Shutdown() {
  for (const Registration& each : std::views::values(parts_)) each.observer->OnShutdown();
  return actors_.Seal();
}

}  // namespace daglane::daemon
