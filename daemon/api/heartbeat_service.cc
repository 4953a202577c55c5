#include "daemon/api/heartbeat_service.h"

#include "absl/synchronization/mutex.h"

namespace daglane::daemon {
namespace {

// The calls whose callers answer heartbeats. Thread-safe.
class WatchedCalls {
 public:
  void Add(const ServerCallPtr& call) {
    if (call->caller().empty()) return;
    const absl::MutexLock lock(mutex_);
    if (calls_.size() >= prune_at_) {
      std::erase_if(calls_, std::mem_fn(&std::weak_ptr<ServerCall>::expired));
      prune_at_ = 2 * (calls_.size() + 1);
    }
    calls_.push_back(call);
  }

  void CancelThoseOf(const std::string& caller) {
    absl::ReleasableMutexLock lock(mutex_);
    const std::vector<std::weak_ptr<ServerCall>> calls = calls_;
    lock.Release();
    for (const std::weak_ptr<ServerCall>& each : calls) {
      if (const ServerCallPtr call = each.lock(); call != nullptr && call->caller() == caller)
        call->Cancel();
    }
  }

 private:
  absl::Mutex mutex_;
  std::vector<std::weak_ptr<ServerCall>> calls_ ABSL_GUARDED_BY(mutex_);
  size_t prune_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

Async<absl::Status> SendBeats(std::shared_ptr<WatchedCalls> watched, client::Keepalive keepalive,
                              ServerCall& call) {
  using std::chrono::milliseconds;
  while (true) {
    call.Write(v1::PingResponse());
    std::optional<Timer> late(std::in_place, Clock::now() + milliseconds(keepalive.answer_ms),
                              [&] { watched->CancelThoseOf(call.caller()); });
    const std::optional<v1::PingRequest> answer = co_await Receive<v1::PingRequest>(call);
    if (!answer) co_return absl::OkStatus();
    late.reset();
    co_await Sleep(milliseconds(keepalive.interval_ms));
  }
}

}  // namespace

std::vector<RpcHandler> WithHeartbeats(std::vector<RpcHandler> handlers,
                                       ControlDispatcher& dispatcher,
                                       std::chrono::milliseconds timeout) {
  const auto watched = std::make_shared<WatchedCalls>();
  handlers.push_back(OpenToExecutors(dispatcher.Stream(
      rpc::kHeartbeat, std::bind_front(SendBeats, watched, client::Keepalive(timeout)))));
  for (RpcHandler& handler : handlers) {
    for (RpcHandler::Handle* each : {&handler.handle, &handler.handle_for_executor}) {
      if (*each == nullptr) continue;
      *each = [watched, handle = std::move(*each)](const ServerCallPtr& call) {
        watched->Add(call);
        handle(call);
      };
    }
  }
  return handlers;
}

}  // namespace daglane::daemon
