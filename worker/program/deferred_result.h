// The worker's side of a daglane_promise.
#pragma once

#include <daglane/actor_abi.h>

#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "transport/gpu.h"

namespace daglane::worker {

// An equal value that views none of the actor's memory, or an error value. `gpu` may be null.
Value SettleResult(Value result, Gpu* gpu);

// Thread-safe. It lives until it has been settled.
class DeferredResult : public daglane_promise {
 public:
  static std::shared_ptr<DeferredResult> Create(Gpu* gpu);

  // Has `on_result` called with the result, now or by the thread that settles it. Call it once.
  void Then(absl::AnyInvocable<void(Value)> on_result);
  // The same, for a thread that waits.
  Value Await();

 private:
  explicit DeferredResult(Gpu* gpu) : daglane_promise{&Settle}, gpu_(gpu) {}

  static void Settle(daglane_promise* promise, daglane_value result);

  Gpu* const gpu_;
  std::shared_ptr<DeferredResult> self_;
  std::mutex mutex_;
  std::optional<Value> result_;
  absl::AnyInvocable<void(Value)> on_result_;
};

}  // namespace daglane::worker
