#include "feeder/feeder.h"

#include <algorithm>
#include <bit>
#include <iostream>
#include <limits>

#include "absl/strings/str_format.h"
#include "core/base/limits.h"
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
  void Send(std::span<Value> /*inputs*/, const Submission& /*submission*/) override {}
  void Cancel(uint64_t /*execution*/) override {}
  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }
  bool Arrived(size_t /*output*/) const override { return false; }
  Value Take(size_t /*output*/, ResultTag& /*tag*/) override { return {}; }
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
      inflight_(std::bit_ceil(std::min<size_t>(signature_.max_inflight, kMaxInflight))),
      next_(signature_.outputs.size()) {}

bool Feeder::Broken() {
  const std::scoped_lock lock(mutex_);
  return closed_ || backend_->broken();
}

Value Feeder::Submit(std::span<Value> inputs, Deadline deadline, ExecutionRef& execution,
                     const Submission& submission) {
  if (const absl::Status fits = signature_.Conform(inputs); !fits.ok()) [[unlikely]] {
    return ToErrorValue(fits);
  }
  while (true) {
    std::unique_lock sending(send_mutex_);
    if (IsError(refusal_)) return refusal_;
    if (unfetched_bytes_ > signature_.max_unfetched_bytes) return OverBudget();
    const uint64_t number = submitted_.load(std::memory_order_relaxed);
    const uint64_t retired = retired_;
    if (number - retired < signature_.max_inflight && !is_holding_back_ && backend_->CanSend()) {
      if (!spare_) PrepareSpare(number);
      if (signature_.is_actor) spare_->method_ = inputs[0];
      if (number - oldest_ == inflight_.size()) [[unlikely]] {
        const std::scoped_lock lock(mutex_);
        if (Inflight(number))
          overtaken_[number - inflight_.size()] = std::exchange(Inflight(number), {});
        SkipFinished();
      }
      Inflight(number) = execution = std::move(spare_);
      submitted_.store(number + 1, std::memory_order_release);
      backend_->Send(inputs, submission);
      PrepareSpare(number + 1);
      return {};
    }
    const uint64_t openings = num_openings_;
    sending.unlock();
    if (!AwaitRoom(retired, openings, deadline)) return {};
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

void Feeder::TakeNews(std::vector<uint64_t>& numbers) {
  const std::scoped_lock lock(mutex_);
  Collect({kEveryExecution});
  numbers.insert(numbers.end(), numbers_with_news_.begin(), numbers_with_news_.end());
  numbers_with_news_.clear();
}

void Feeder::Disconnect(const Value& error, bool for_good) {
  const std::scoped_lock changing(backend_mutex_);
  if (closed_) return;
  backend_->Interrupt();
  const std::scoped_lock sending(send_mutex_);
  std::unique_lock lock(mutex_);
  Collect({kEveryExecution});
  FailUnfinished(error);
  if (for_good) {
    refusal_ = error;
    closed_ = true;
    spare_ = {};
  }
  ChangeBackend(std::make_unique<NoBackend>(), lock).IgnoreError();
  TrimObjectPool();
}

bool Feeder::TrySuspend() {
  using std::chrono_literals::operator""s;
  const std::scoped_lock changing(backend_mutex_);
  const std::scoped_lock sending(send_mutex_);
  std::unique_lock lock(mutex_);
  Collect({kEveryExecution});
  if (retired_ == submitted_) {
    ChangeBackend(std::make_unique<NoBackend>(), lock).IgnoreError();
    suspension_wanted_at_.reset();
    is_holding_back_ = false;
    return true;
  }
  if (!suspension_wanted_at_) suspension_wanted_at_ = Clock::now();
  HoldBack((Clock::now() - *suspension_wanted_at_) % 10s < 1s);
  return false;
}

void Feeder::HoldBack(bool holds_back) {
  if (std::exchange(is_holding_back_, holds_back) && !holds_back) {
    ++num_openings_;
    news_.notify_all();
    waiter_.doorbell()->Ring();
  }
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
  ++num_openings_;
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

void Feeder::LoseReplica(Replica replica, const Value& error) {
  const std::scoped_lock lock(send_mutex_, mutex_);
  // What it gave before it died stays valid.
  Collect({kEveryExecution});
  backend_->LoseReplica(replica, error);
  suspension_wanted_at_.reset();
  HoldBack(false);
}

Feeder::Load Feeder::MeasureLoad() {
  const std::scoped_lock lock(mutex_);
  Collect({kEveryExecution});
  return {submitted_ - retired_, closed_ || backend_->is_down()};
}

bool Feeder::IsDelivered() {
  const std::scoped_lock lock(mutex_);
  return backend_->IsDelivered();
}

void Feeder::Cancel(uint64_t number) {
  const std::scoped_lock sending(send_mutex_);
  if (const std::scoped_lock lock(mutex_); Find(number) == nullptr) return;
  backend_->Cancel(number - first_of_backend_);
}

std::optional<Ticket> Feeder::TicketOf(uint64_t number) {
  const std::scoped_lock sending(send_mutex_);
  if (const std::scoped_lock lock(mutex_); Find(number) == nullptr) return std::nullopt;
  return Ticket{.source = backend_->source(), .number = number - first_of_backend_ + 1};
}

void Feeder::Grant(uint64_t number, uint32_t items) {
  const std::scoped_lock sending(send_mutex_);
  if (number >= first_of_backend_) backend_->Grant(number - first_of_backend_, items);
}

bool Feeder::Await(Execution& execution, int output, bool fetching, Deadline deadline) {
  return WaitUntil([&] { return execution.Has(output); },
                   {execution.number_, &execution, output, fetching}, deadline);
}

bool Feeder::AwaitItem(Execution& execution, Deadline deadline) {
  return WaitUntil([&] { return execution.has_items_ || execution.finished_; },
                   {execution.number_, &execution}, deadline);
}

bool Feeder::AwaitRoom(uint64_t retired, uint64_t openings, Deadline deadline) {
  return WaitUntil([&] { return retired_ != retired || num_openings_ != openings; }, {retired},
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
    if (backend_->Arrived(output) && (MayCollect(output, last) || followers_ != 0)) return true;
  }
  return false;
}

// Where requests overtake each other, nothing says whose value comes next.
bool Feeder::MayCollect(size_t output, uint64_t last) const {
  return !signature_.is_ordered || next_[output].load(std::memory_order_relaxed) <= last;
}

void Feeder::Collect(const Interest& interest) {
  const uint64_t last = followers_ != 0 ? kEveryExecution : interest.last;
  bool collected = false;
  // Taking one output may uncover another, where they share a channel.
  for (size_t output = 0, misses = 0; misses < next_.size();) {
    const bool is_expected =
        !signature_.is_ordered ||
        next_[output].load(std::memory_order_relaxed) < submitted_.load(std::memory_order_acquire);
    if (is_expected && MayCollect(output, last) && backend_->Arrived(output)) {
      CollectOne(output, interest);
      collected = true;
      misses = 0;
    } else {
      ++misses;
    }
    if (++output == next_.size()) output = 0;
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

void Feeder::CollectOne(size_t output, const Interest& interest) {
  const uint64_t next = next_[output].load(std::memory_order_relaxed);
  ResultTag tag;
  Value value = backend_->Take(output, tag);
  if (tag.request == kEveryRequest) [[unlikely]] {
    return FailUnfinished(value);
  }
  if (signature_.is_ordered) {
    next_[output].store(next + 1, std::memory_order_relaxed);
    return Deliver(next, output, std::move(value), interest);
  }
  const uint64_t number = first_of_backend_ + tag.request;
  tag.is_item ? DeliverItem(number, std::move(value))
              : Deliver(number, output, std::move(value), interest);
}

void Feeder::FailUnfinished(const Value& error) {
  const uint64_t end = submitted_;
  while (!overtaken_.empty() || oldest_ < end) {
    const uint64_t number = overtaken_.empty() ? oldest_.load() : overtaken_.begin()->first;
    for (size_t output = 0; output < next_.size(); ++output)
      Deliver(number, output, Value(error), {});
  }
  for (std::atomic<uint64_t>& next : next_) next = end;
}

ExecutionRef* Feeder::Find(uint64_t number) {
  if (number >= oldest_.load(std::memory_order_relaxed)) [[likely]] {
    return number < submitted_.load(std::memory_order_acquire) && Inflight(number)
               ? &Inflight(number)
               : nullptr;
  }
  const auto found = overtaken_.find(number);
  return found != overtaken_.end() ? &found->second : nullptr;
}

void Feeder::SkipFinished() {
  const uint64_t end = submitted_.load(std::memory_order_acquire);
  uint64_t oldest = oldest_.load(std::memory_order_relaxed);
  while (oldest < end && !Inflight(oldest)) ++oldest;
  oldest_.store(oldest, std::memory_order_release);
}

void Feeder::DeliverItem(uint64_t number, Value&& item) {
  const ExecutionRef* found = Find(number);
  if (found == nullptr) return;
  Execution& execution = **found;
  if (execution.items_ == nullptr) execution.items_ = std::make_unique<std::deque<Value>>();
  execution.items_->push_back(std::move(item));
  execution.has_items_ = true;
  ++num_items_;
  if (signature_.keeps_news) numbers_with_news_.push_back(number);
}

void Feeder::Deliver(uint64_t number, size_t output, Value&& value, const Interest& interest) {
  ExecutionRef* found = Find(number);
  if (found == nullptr || (*found)->outputs()[output].arrived.load(std::memory_order_relaxed))
    return;
  ExecutionRef& execution = *found;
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
  execution = {};
  number >= oldest_.load(std::memory_order_relaxed) ? SkipFinished()
                                                    : void(overtaken_.erase(number));
  if (signature_.keeps_news) numbers_with_news_.push_back(number);
  retired_.store(retired_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

Deadline Feeder::CheckForLongWait() {
  const std::scoped_lock lock(mutex_);
  LogLongWaitIfDue(kEveryExecution);
  return NextLongWait();
}

// A caller may wait in slices, so a stall is timed across calls, until a result comes.
Deadline Feeder::NextLongWait() {
  if (stall_.progress != progress()) stall_ = {progress(), Clock::now(), signature_.long_wait};
  return stall_.start + stall_.patience;
}

void Feeder::LogLongWaitIfDue(uint64_t last) {
  if (Clock::now() < NextLongWait()) return;
  const Clock::duration waited = std::exchange(stall_.patience, 2 * stall_.patience);
  const uint64_t number = overtaken_.empty() ? oldest_.load() : overtaken_.begin()->first;
  const ExecutionRef* slowest = Find(number);
  if (slowest == nullptr || number > last) return;
  size_t output = 0;
  while ((*slowest)->outputs()[output].arrived) ++output;
  const std::string awaited =
      signature_.is_actor
          ? (*slowest)->MakerOf(output)
          : absl::StrFormat("%s of execution %d, from %s", Quote(signature_.outputs[output].name),
                            number - first_of_backend_, signature_.outputs[output].maker);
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
