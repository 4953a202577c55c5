#include "feeder/feeder.h"

#include <algorithm>
#include <bit>
#include <iostream>
#include <limits>

#include "absl/strings/str_format.h"
#include "core/base/cancellation.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "transport/channel.h"

namespace daglane::client {
namespace {

constexpr uint64_t kEveryExecution = std::numeric_limits<uint64_t>::max();

// Stands in while the feeder has no other.
class NoBackend final : public FeederBackend {
 public:
  Pace pace() const override { return Pace::kSlow; }
  bool CanSend() override { return false; }
  void Send(std::span<Value> /*inputs*/, Deadline /*deadline*/, const Ticket* /*ticket*/) override {
  }
  void Cancel(uint64_t /*execution*/) override {}
  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }
  bool Arrived(size_t /*output*/) const override { return false; }
  Value Take(size_t /*output*/) override { return {}; }
  void Interrupt() override {}
};

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> Feeder::Create(Signature signature,
                                                       std::unique_ptr<FeederBackend> backend,
                                                       std::shared_ptr<Doorbell> doorbell) {
  Waiter waiter(std::move(doorbell), backend->pace());
  RETURN_IF_ERROR(waiter.WakeOn(backend->sockets()));
  return std::shared_ptr<Feeder>(
      new Feeder(std::move(signature), std::move(backend), std::move(waiter)));
}

Feeder::Feeder(Signature signature, std::unique_ptr<FeederBackend> backend, Waiter waiter)
    : signature_(std::move(signature)),
      waiter_(std::move(waiter)),
      backend_(std::move(backend)),
      inflight_(std::bit_ceil(signature_.max_inflight)),
      next_(signature_.outputs.size()) {}

bool Feeder::Broken() {
  const std::scoped_lock lock(mutex_);
  return closed_ || backend_->broken();
}

Value Feeder::Submit(std::span<Value> inputs, Deadline deadline, ExecutionRef& execution,
                     Deadline expiry, const Ticket* ticket) {
  if (const absl::Status fits = signature_.Conform(inputs); !fits.ok()) [[unlikely]] {
    return ToErrorValue(fits);
  }
  while (true) {
    std::unique_lock sending(send_mutex_);
    if (IsError(refusal_)) return refusal_;
    if (unfetched_bytes_ > signature_.max_unfetched_bytes) return OverBudget();
    const uint64_t number = submitted_.load(std::memory_order_relaxed);
    const uint64_t retired = retired_;
    if (number - retired < signature_.max_inflight && backend_->CanSend()) {
      if (!spare_) PrepareSpare(number);
      if (signature_.is_actor) spare_->method_ = inputs[0];
      Inflight(number) = execution = std::move(spare_);
      submitted_.store(number + 1, std::memory_order_release);
      backend_->Send(inputs, expiry, ticket);
      PrepareSpare(number + 1);
      return {};
    }
    const uint64_t backends = num_backends_;
    sending.unlock();
    if (!AwaitRoom(retired, backends, deadline)) return {};
  }
}

void Feeder::PrepareSpare(uint64_t number) {
  spare_ = ExecutionRef::MakeWithExtra(next_.size() * sizeof(Execution::Output), shared_from_this(),
                                       number, next_.size());
}

Value Feeder::Borrow(size_t input, DType dtype, Dims shape) {
  if (input >= signature_.inputs.size()) {
    return ToErrorValue(BadArgument(signature_.subject, " has no input number ", input, "."));
  }
  const std::scoped_lock sending(send_mutex_);
  return closed_ ? refusal_ : backend_->Borrow(input, dtype, shape);
}

absl::StatusOr<int> Feeder::ReadyFd() {
  ASSIGN_OR_RETURN(const int fd, ready_descriptor_.Open(waiter_.doorbell()));
  const std::scoped_lock lock(mutex_);
  ready_descriptor_.Acknowledge();
  Collect({kEveryExecution});
  return fd;
}

void Feeder::Disconnect(const Value& error, bool for_good) {
  const std::scoped_lock changing(backend_mutex_);
  if (closed_) return;
  backend_->Interrupt();
  const std::scoped_lock sending(send_mutex_);
  std::unique_lock lock(mutex_);
  Collect({kEveryExecution});
  for (size_t output = 0; output < next_.size(); ++output) {
    while (next_[output] < submitted_) Deliver(output, Value(error), {});
  }
  if (for_good) {
    refusal_ = error;
    closed_ = true;
    spare_ = {};
  }
  ChangeBackend(std::make_unique<NoBackend>(), lock).IgnoreError();
  TrimObjectPool();
}

absl::Status Feeder::Resume(std::unique_ptr<FeederBackend> backend) {
  const std::scoped_lock changing(backend_mutex_);
  const std::scoped_lock sending(send_mutex_);
  std::unique_lock lock(mutex_);
  return closed_ ? absl::OkStatus() : ChangeBackend(std::move(backend), lock);
}

absl::Status Feeder::ChangeBackend(std::unique_ptr<FeederBackend> backend,
                                   std::unique_lock<std::mutex>& lock) {
  changing_backend_ = true;
  waiter_.doorbell()->Ring();
  ++followers_;
  news_.wait(lock, [this] { return !polling_; });
  --followers_;
  absl::Status status = waiter_.WakeOn(backend->sockets());
  backend_ = std::move(backend);
  first_of_backend_ = submitted_;
  ++num_backends_;
  changing_backend_ = false;
  news_.notify_all();
  // For a poll loop that is waiting for room.
  waiter_.doorbell()->Ring();
  return status;
}

bool Feeder::Drain(const Value& error, Deadline deadline) {
  if (const std::scoped_lock sending(send_mutex_); !IsError(refusal_)) refusal_ = error;
  return WaitUntil([&] { return retired_ == submitted_; }, {kEveryExecution}, deadline);
}

absl::Status Feeder::AwaitSubmitted() {
  auto have_finished = [this, count = submitted_.load()] { return retired_ >= count; };
  while (!WaitUntil(have_finished, {kEveryExecution}, Clock::now() + kCancelCheck)) {
    if (CancellationScope::IsCancelled()) return CallCancelled();
  }
  return absl::OkStatus();
}

bool Feeder::IsDelivered() {
  const std::scoped_lock lock(mutex_);
  return backend_->IsDelivered();
}

void Feeder::Cancel(uint64_t number) {
  const std::scoped_lock sending(send_mutex_);
  if (number >= retired_) backend_->Cancel(number - first_of_backend_);
}

bool Feeder::Await(Execution& execution, int output, bool fetching, Deadline deadline) {
  return WaitUntil([&] { return execution.Has(output); },
                   {execution.number_, &execution, output, fetching}, deadline);
}

bool Feeder::AwaitRoom(uint64_t retired, uint64_t backends, Deadline deadline) {
  return WaitUntil([&] { return retired_ != retired || num_backends_ != backends; }, {retired},
                   deadline);
}

template <class Done>
bool Feeder::WaitUntil(const Done& done, Interest interest, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (ready_descriptor_.is_open()) {
    ready_descriptor_.Acknowledge();
    interest.last = kEveryExecution;
  }
  Collect(interest);
  if (done()) return true;
  if (deadline == kAtOnce) return false;

  while (!done()) {
    const Deadline until = std::min(deadline, NextLongWait());
    bool in_time = false;
    if (polling_ || changing_backend_) {
      ++followers_;
      // The poller may have left this thread's outputs in their channel, so collect them here.
      in_time = news_.wait_until(lock, until, [&] {
        return Collect(interest), done() || !(polling_ || changing_backend_);
      });
      --followers_;
    } else {
      polling_ = true;
      lock.unlock();
      in_time = waiter_.Wait(
          [&] { return AnyArrived(interest.last) || done() || changing_backend_; }, until);
      lock.lock();
      polling_ = false;
      Collect(interest);
      if (followers_ != 0) news_.notify_all();
    }
    if (in_time) continue;
    LogLongWaitIfDue(interest.last);
    if (until == deadline) return done();
  }
  return true;
}

bool Feeder::AnyArrived(uint64_t last) const {
  for (size_t output = 0; output < next_.size(); ++output) {
    if (backend_->Arrived(output) &&
        (next_[output].load(std::memory_order_relaxed) <= last || followers_ != 0)) {
      return true;
    }
  }
  return false;
}

void Feeder::Collect(const Interest& interest) {
  const uint64_t last = followers_ != 0 ? kEveryExecution : interest.last;
  bool collected = false;
  for (size_t output = 0; output < next_.size(); ++output) {
    for (uint64_t next = next_[output].load(std::memory_order_relaxed);
         next <= last && next < submitted_.load(std::memory_order_acquire) &&
         backend_->Arrived(output);
         ++next) {
      Deliver(output, backend_->Take(output), interest);
      collected = true;
    }
  }
  if (!collected) return;
  if (followers_ != 0) news_.notify_all();
  if (polling_) {
    // The poller may have been rung for these, and looked while they were between the backend and
    // their execution.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    waiter_.doorbell()->Ring();
  }
}

void Feeder::Deliver(size_t output, Value&& value, const Interest& interest) {
  const uint64_t number = next_[output].load(std::memory_order_relaxed);
  next_[output].store(number + 1, std::memory_order_relaxed);
  ExecutionRef& execution = Inflight(number);
  Execution::Output& slot = execution->outputs()[output];
  const bool wanted = !execution.unique();
  // What this thread is about to take needs no accounting.
  const bool awaited = execution.get() == interest.execution;
  if (wanted && !(awaited && interest.fetching && std::cmp_equal(interest.output, output))) {
    const uint64_t charge = EncodedSize(value);
    unfetched_bytes_ += charge;
    slot.charge.store(charge, std::memory_order_relaxed);
  }
  slot.value = std::move(value);
  const bool finished = --execution->missing_ == 0;
  if (finished && wanted && !awaited) {
    ready_descriptor_.Raise();
    execution->unseen_.store(true, std::memory_order_release);
  }
  slot.arrived.store(true, std::memory_order_release);
  if (!finished) return;
  execution->finished_.store(true, std::memory_order_release);
  // Each output comes in order, so executions finish in order.
  execution = {};
  retired_.store(number + 1, std::memory_order_release);
}

Deadline Feeder::CheckForLongWait() {
  const std::scoped_lock lock(mutex_);
  LogLongWaitIfDue(kEveryExecution);
  return NextLongWait();
}

// A caller may wait in slices, so a stall is timed across calls, until an execution finishes.
Deadline Feeder::NextLongWait() {
  if (stall_.retired != retired_) stall_ = {retired_, Clock::now(), signature_.long_wait};
  return stall_.start + stall_.patience;
}

void Feeder::LogLongWaitIfDue(uint64_t last) {
  if (Clock::now() < NextLongWait()) return;
  const Clock::duration waited = std::exchange(stall_.patience, 2 * stall_.patience);
  const auto slowest =
      std::ranges::min_element(next_, {}, [](const auto& next) { return next.load(); });
  if (*slowest > last || *slowest >= submitted_) return;
  const size_t output = slowest - next_.begin();
  const std::string awaited =
      signature_.is_actor
          ? Inflight(*slowest)->MakerOf(output)
          : absl::StrFormat("%s of execution %d, from %s", Quote(signature_.outputs[output].name),
                            *slowest - first_of_backend_, signature_.outputs[output].maker);
  const std::string sentence =
      absl::StrFormat("%s: still waiting after %g s for %s", signature_.subject,
                      std::chrono::duration<double>(waited).count(), awaited);
  if (signature_.on_long_wait != nullptr) return signature_.on_long_wait(sentence);
  std::cerr << "daglane: " + sentence + "\n";
}

Value Feeder::OverBudget() const {
  return PackError(
      {ErrorCode::kCapacity,
       absl::StrCat(signature_.subject, " has ", FormatBytes(unfetched_bytes_),
                    " of results that were neither fetched nor dropped, and the limit is ",
                    FormatBytes(signature_.max_unfetched_bytes),
                    ". Fetch or drop some, or raise max_unfetched_bytes.")});
}

}  // namespace daglane::client
