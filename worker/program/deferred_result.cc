#include "worker/program/deferred_result.h"

#include <future>

#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "transport/gpu_staging.h"

namespace daglane::worker {

Value SettleResult(Value result, Gpu* gpu) {
  if (result.kind() < Value::Kind::kTensor) return result;
  return CatchErrors([&] {
    Value settled = Settle(std::move(result));
    return gpu != nullptr ? ValueOrError(SettleOnGpu(*gpu, std::move(settled))) : settled;
  });
}

std::shared_ptr<DeferredResult> DeferredResult::Create(Gpu* gpu) {
  const std::shared_ptr<DeferredResult> deferred(new DeferredResult(gpu));
  return deferred->self_ = deferred;
}

void DeferredResult::Settle(daglane_promise* promise, daglane_value result) {
  const auto self = std::move(static_cast<DeferredResult*>(promise)->self_);
  Value settled = SettleResult(Value::Adopt(result), self->gpu_);
  std::unique_lock lock(self->mutex_);
  if (self->on_result_ == nullptr) {
    self->result_ = std::move(settled);
    return;
  }
  lock.unlock();
  std::exchange(self->on_result_, nullptr)(std::move(settled));
}

void DeferredResult::Then(absl::AnyInvocable<void(Value)> on_result) {
  std::unique_lock lock(mutex_);
  if (!result_) {
    on_result_ = std::move(on_result);
    return;
  }
  Value result = *std::move(result_);
  lock.unlock();
  on_result(std::move(result));
}

Value DeferredResult::Await() {
  std::promise<Value> settled;
  std::future<Value> result = settled.get_future();
  Then(
      [settled = std::move(settled)](Value value) mutable { settled.set_value(std::move(value)); });
  return result.get();
}

}  // namespace daglane::worker
