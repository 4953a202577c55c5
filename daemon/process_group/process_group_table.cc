#include "daemon/process_group/process_group_table.h"

#include "core/base/crypto.h"

namespace daglane::daemon {

void ProcessGroupTable::Join(JoinRequest request) {
  const std::string id = request.join.id();
  const bool is_here = request.join.rendezvous_node() == resources_.node().name();
  const auto [part, is_new] = parts_.try_emplace(id, resources_, peers_);
  part->second.AddRank(std::move(request));
  if (is_new) scope_.Spawn(RunPart(id, is_here ? RendezvousOf(id) : nullptr));
}

Async<> ProcessGroupTable::RunPart(std::string id, std::shared_ptr<Rendezvous> rendezvous) {
  co_await parts_.at(id).Run(std::move(rendezvous));
  parts_.erase(id);
}

std::shared_ptr<Rendezvous> ProcessGroupTable::RendezvousOf(const std::string& id) {
  std::erase_if(rendezvous_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto found = rendezvous_.find(id); found != rendezvous_.end())
    return found->second.lock();
  internal::GroupMessage::Plan plan;
  plan.set_deployment(RandomNumber());
  plan.set_secret(BytesOf(RandomBytes()));
  plan.set_uses_tls(peers_.uses_tls());
  auto rendezvous = std::make_shared<Rendezvous>(std::move(plan));
  rendezvous_[id] = rendezvous;
  scope_.Spawn(KeepForLateRanks(rendezvous));
  return rendezvous;
}

// If the group ends before a rank has joined, that rank is told why, rather than left to time out.
Async<> ProcessGroupTable::KeepForLateRanks(std::shared_ptr<Rendezvous> rendezvous) {
  constexpr int kMostSeconds = 600;
  for (int seconds = 0; seconds < kMostSeconds && !rendezvous->has_every_rank(); ++seconds)
    co_await Sleep(std::chrono::seconds(1));
}

}  // namespace daglane::daemon
