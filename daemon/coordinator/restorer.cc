#include "daemon/coordinator/restorer.h"

#include <ranges>
#include "core/value/error_value.h"
#include "daemon/base/log.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {
namespace {

constexpr std::chrono::milliseconds kFirstRetry(100);
constexpr std::chrono::milliseconds kLongestRetry(10'000);
constexpr std::chrono::seconds kHeadStartOfActors(2);

}  // namespace

// The actors sort first. The graphs may use them, and so give them a moment to be admitted.
Async<> Restorer::RestoreInOrder() {
  const std::map<EntryKey, DurableState::Record> records = state_.records();
  const Deadline latest = Clock::now() + kHeadStartOfActors;
  std::vector<Future<bool>> actors_tried;
  for (const EntryKey& key : std::views::keys(records)) {
    const Future<bool> tried;
    if (key.kind == EntryKey::Kind::kActor) {
      actors_tried.push_back(tried);
    } else {
      for (const Future<bool>& each : actors_tried) co_await each.Wait(latest);
      actors_tried.clear();
    }
    scope_.Spawn(KeepTrying(key, tried));
  }
}

Async<> Restorer::RestoreAfterLoss(GraphPtr graph) {
  co_await graph->AwaitEnd();
  const EntryKey key{EntryKey::Kind::kGraph, graph->name()};
  const absl::Status ending = ToStatus(graph->error());
  const DurableState::Record* record = state_.Find(key, graph->instance());
  if (!absl::IsUnavailable(ending) || record == nullptr || record->version != graph->version())
    co_return;
  state_.MarkForRestore(key, std::string(ending.message()));
  const Registry::Completion disposed = registry_.Dispose({std::move(graph)}, "");
  co_await disposed.Wait();
  const Future<bool> tried;
  co_await KeepTrying(key, tried);
}

Async<> Restorer::KeepTrying(EntryKey key, Future<bool> tried) {
  for (std::chrono::milliseconds delay = kFirstRetry;; delay = std::min(2 * delay, kLongestRetry)) {
    const bool is_done = co_await TryOnce(key);
    if (!tried.ready()) tried.Set(true);
    if (is_done) co_return;
    co_await Sleep(delay);
  }
}

Async<bool> Restorer::TryOnce(EntryKey key) {
  auto is_done = [&] { return !state_.AwaitsRestore(key) || !registry_.gate()->CheckOpen().ok(); };
  if (is_done()) co_return true;
  const absl::Status started = co_await CatchExceptions(Start(key));
  if (started.ok()) Log(LogLevel::kInfo, "restored", {{key.noun(), key.name}});
  if (started.ok() || is_done()) co_return true;
  const std::string cause = ToUtf8(started.message());
  if (state_.Find(key)->holdup != cause)
    Log(LogLevel::kWarning, "cannot restore yet", {{key.noun(), key.name}, {"cause", cause}});
  state_.MarkForRestore(key, cause);
  co_return false;
}

Async<absl::Status> Restorer::Start(EntryKey key) {
  CO_ASSIGN_OR_RETURN(const SnapshotPtr snapshot, co_await state_.Load(key));
  co_return co_await registry_.Restore(snapshot);
}

}  // namespace daglane::daemon
