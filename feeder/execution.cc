#include "feeder/execution.h"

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

Value Execution::Get(size_t output) {
  WaitToFetch(output, kNever);
  const Value& value = outputs()[output].value;
  return HasPackedList(value) ? ExpandPackedLists(value) : value;
}

void Execution::Cancel() { feeder_->Cancel(number_); }

Value Execution::Take(size_t output) { return std::move(outputs()[output].value); }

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
