#include "feeder/execution.h"

#include "core/base/own_actor.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/packed_list.h"
#include "feeder/feeder.h"

namespace daglane::client {

Execution::Execution(std::shared_ptr<Feeder> feeder, uint64_t number, size_t num_outputs)
    : feeder_(std::move(feeder)),
      number_(number),
      num_outputs_(num_outputs),
      missing_(num_outputs) {
  std::ranges::uninitialized_default_construct(outputs());
}

Execution::~Execution() {
  for (Output& output : outputs()) Refund(output);
  MarkSeen();
  std::ranges::destroy(outputs());
}

bool Execution::Wait(int output, Deadline deadline) {
  const bool arrived = Has(output) || feeder_->Await(*this, output, /*fetching=*/false, deadline);
  if (arrived) MarkSeen();
  return arrived;
}

bool Execution::WaitToFetch(size_t output, Deadline deadline) {
  const auto index = static_cast<int>(output);
  if (!Has(index) && !feeder_->Await(*this, index, /*fetching=*/true, deadline)) return false;
  MarkSeen();
  Refund(outputs()[output]);
  return true;
}

std::string Execution::MakerOf(size_t output) const {
  const std::string& maker = feeder_->signature().outputs[output].maker;
  return method_.is_null() ? maker : absl::StrCat("the call of ", Quote(method_.AsString()), maker);
}

Value Execution::SelfWaitError() {
  const Signature& signature = feeder_->signature();
  if (!signature.is_own_actor || !IsMainThread() || Wait(kAllOutputs, kAtOnce)) return {};
  return PackError(
      {ErrorCode::kInvalidArgument,
       absl::StrCat(
           signature.subject, " is waiting for its own call of ", Quote(method_.AsString()),
           ", which cannot start until the method that waits has returned. Call the method "
           "directly, or fetch the result in a later call.")});
}

Value Execution::Get(size_t output) {
  if (Value refusal = CheckForSelfWait(); IsError(refusal)) [[unlikely]] {
    return refusal;
  }
  WaitToFetch(output, kNever);
  const Value& value = outputs()[output].value;
  return HasPackedList(value) ? ExpandPackedLists(value) : value;
}

void Execution::Cancel() { feeder_->Cancel(number_); }

Value Execution::Take(size_t output) { return std::move(outputs()[output].value); }

bool Execution::WaitForItem(Deadline deadline) {
  return has_items_ || finished_ || feeder_->AwaitItem(*this, deadline);
}

std::optional<Value> Execution::TakeItem() {
  if (!has_items_) return std::nullopt;
  const std::scoped_lock lock(feeder_->mutex_);
  if (items_->empty()) return std::nullopt;
  Value item = std::move(items_->front());
  items_->pop_front();
  has_items_ = !items_->empty();
  return item;
}

void Execution::Grant(uint32_t items) { feeder_->Grant(number_, items); }

void Execution::Refund(Output& output) {
  if (output.charge.load(std::memory_order_relaxed) != 0) {
    feeder_->unfetched_bytes_ -= output.charge.exchange(0);
  }
}

void Execution::MarkSeen() {
  if (unseen_.load(std::memory_order_acquire) && unseen_.exchange(false))
    feeder_->ready_descriptor_.Lower();
}

}  // namespace daglane::client
