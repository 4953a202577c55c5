#include "daemon/node/node_resources.h"

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::daemon {

Host::Host(Options options)
    : options_(std::move(options)),
      files_(options_.cache),
      actors_(
          [this](const WorkerProcess& worker, const Death& death) {
            const std::scoped_lock lock(mutex_);
            for (const Tenancy& each : std::views::values(tenants_))
              each.tenant->OnDeath(worker, death);
          },
          [this](uint32_t graph, const Value& value) {
            const std::scoped_lock lock(mutex_);
            if (const auto found = tenants_.find(graph); found != tenants_.end())
              found->second.tenant->OnNotice(value);
          }) {}

std::shared_ptr<Allowance> Host::AllowanceOf(uint32_t instance) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(allowances_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Allowance> allowance = allowances_[instance].lock();
  if (allowance == nullptr)
    allowances_[instance] = allowance = std::make_shared<Allowance>(budget());
  return allowance;
}

absl::Status Host::Admit(Tenant& tenant, const internal::Layout& layout) {
  Tenancy tenancy{&tenant, layout.name(), layout.sequence()};
  for (const internal::Layout::Member& member : layout.members()) {
    if (!member.install().ranks().empty()) tenancy.ranked.insert(member.placement().name());
  }
  const std::scoped_lock lock(mutex_);
  if (draining_)
    return absl::UnavailableError("the daemon of node " + Quote(node().name()) + " is stopping.");
  for (const Tenancy& other : std::views::values(tenants_)) {
    if (other.sequence == tenancy.sequence || other.tenant->ended()) continue;
    const auto shared = std::ranges::find_first_of(tenancy.ranked, other.ranked);
    if (shared == tenancy.ranked.end()) continue;
    return BadGraph("", "the actor ", Quote(*shared), " is in a communicator of graph ",
                    Quote(other.name),
                    ", whose executions another process puts in order, so the two graphs could "
                    "deadlock. Compile both from one client, or publish both through one daemon.");
  }
  // Like a GPU that has just been taken, this calls for another try.
  const bool is_new = tenants_.emplace(layout.graph(), std::move(tenancy)).second;
  return is_new ? absl::OkStatus() : absl::OutOfRangeError("another graph has the same number.");
}

void Host::Evict(const Tenant& tenant) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(tenants_, [&](const auto& entry) { return entry.second.tenant == &tenant; });
}

void Host::Drain() {
  const std::scoped_lock lock(mutex_);
  draining_ = true;
  for (const Tenancy& each : std::views::values(tenants_)) each.tenant->OnDrain();
}

bool Host::AllTenantsHaveEnded() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(std::views::values(tenants_), &Tenant::ended, &Tenancy::tenant);
}

std::vector<ActorPtr> Host::Shutdown() {
  std::vector<ActorPtr> actors = actors_.Seal();
  const std::scoped_lock lock(mutex_);
  for (const Tenancy& each : std::views::values(tenants_)) each.tenant->OnShutdown();
  return actors;
}

}  // namespace daglane::daemon
