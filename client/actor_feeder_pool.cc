#include "client/actor_feeder_pool.h"

#include <ranges>
#include <thread>

#include "core/base/cancellation.h"
#include "core/base/status.h"
#include "core/value/error_value.h"
#include "feeder/call_backend.h"

namespace daglane::client {

ActorFeederPool::Entry::~Entry() {
  if (feeder != nullptr)
    feeder->Close(
        PackError({ErrorCode::kGraphClosed, "the client that made the call has closed."}));
}

absl::StatusOr<std::shared_ptr<ActorFeederPool::Entry>> ActorFeederPool::Acquire(
    const v1::ActorInfo& actor, bool is_owned, MakeFeeder make) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(actor.name(), actor.instance());
  if (const auto found = entries_.find(key);
      found != entries_.end() && !found->second->feeder->Broken())
    return found->second;
  auto entry = std::make_shared<Entry>();
  ASSIGN_OR_RETURN(entry->feeder, make());
  entry->is_owned = is_owned;
  entry->is_concurrent = actor.max_concurrency() > 1;
  return entries_[key] = entry;
}

void ActorFeederPool::Release(std::shared_ptr<Entry> entry) {
  const std::scoped_lock lock(mutex_);
  entry.reset();
  std::erase_if(entries_, [](const auto& each) {
    return each.second.use_count() == 1 && each.second->feeder->Drain({}, kAtOnce);
  });
}

absl::Status ActorFeederPool::AwaitCalls(const std::string& actor) {
  std::vector<std::shared_ptr<Feeder>> feeders;
  std::unique_lock lock(mutex_);
  for (auto each = entries_.lower_bound({actor, 0});
       each != entries_.end() && each->first.first == actor; ++each) {
    feeders.push_back(each->second->feeder);
  }
  lock.unlock();
  for (const std::shared_ptr<Feeder>& feeder : feeders) {
    if (feeder->Drain({}, kAtOnce)) continue;
    ExecutionRef sent;
    Value refusal;
    while (sent ? !sent->Wait(kAllOutputs, Clock::now() + kCancelCheck) : !IsError(refusal)) {
      if (CancellationScope::IsCancelled()) return CallCancelled();
      if (!sent) refusal = SubmitFence(*feeder, Clock::now() + kCancelCheck, &sent);
    }
  }
  return absl::OkStatus();
}

void ActorFeederPool::FenceConcurrentActors() {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<Feeder>> feeders;
  for (const std::shared_ptr<Entry>& entry : std::views::values(entries_)) {
    if (entry->is_concurrent) feeders.push_back(entry->feeder);
  }
  lock.unlock();
  for (const std::shared_ptr<Feeder>& feeder : feeders) {
    if (feeder->MeasureLoad().unfinished != 0) SubmitFence(*feeder, kAtOnce);
  }
}

void ActorFeederPool::Deliver(absl::FunctionRef<bool()> give_up) {
  std::unique_lock lock(mutex_);
  const Entries entries = entries_;
  lock.unlock();
  for (const std::shared_ptr<Entry>& entry : std::views::values(entries)) {
    Feeder& feeder = *entry->feeder;
    if (entry->is_owned || feeder.signature().is_own_actor) continue;
    while (!feeder.IsDelivered()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      if (give_up()) return;
      feeder.Drain({}, kAtOnce);
      feeder.CheckForLongWait();
    }
  }
}

}  // namespace daglane::client
