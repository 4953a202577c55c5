#include "daemon/coordinator/execution_queue.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "daemon/base/log.h"

namespace daglane::daemon {
namespace {

// Going to sleep and being woken takes about this long. So the data thread polls for this long for
// the outputs of a graph whose executions have been quick, and for a polled caller's next request.
constexpr std::chrono::microseconds kPollTime(100);
constexpr std::chrono::microseconds kQuickExecution = 3 * kPollTime;
constexpr std::chrono::milliseconds kStreamDeadlineCheck(50);

}  // namespace

client::Signature ExecutionQueue::ForDaemon(client::Signature signature) {
  signature.on_long_wait = [](const std::string& sentence) {
    Log(LogLevel::kWarning, "long wait", {{"cause", sentence}});
  };
  // What each caller holds is bounded instead, so that one that stalls fails no other.
  signature.max_unfetched_bytes = std::numeric_limits<uint64_t>::max();
  signature.keeps_news = true;
  // A stream's backend chooses among the waiting requests itself.
  if (signature.streams) signature.max_inflight = std::numeric_limits<size_t>::max();
  return signature;
}

ExecutionQueue::Result ExecutionQueue::Withdrawn() {
  return {PackError({ErrorCode::kCancelled, "the execution was cancelled before it started."})};
}

uint64_t ExecutionQueue::NewClientId() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

void ExecutionQueue::Post(Callback change) {
  loop_.Post([self = shared_from_this(), change = std::move(change)]() mutable {
    change();
    self->Advance();
  });
}

ExecutionQueue::Handle ExecutionQueue::Submit(Request request) {
  const auto submitted = std::make_shared<Request>(std::move(request));
  ++load_;
  submitted->is_counted = true;
  Post([this, submitted] { waiting_.push_back(submitted); });
  return submitted;
}

void ExecutionQueue::Withdraw(Handle handle) {
  if (signature_.streams) return Cancel(std::move(handle));
  Post([this, handle = std::move(handle)] { RemoveFromWaiting(handle.lock()); });
}

void ExecutionQueue::Cancel(Handle handle) {
  Post([this, handle = std::move(handle)] {
    const RequestPtr request = handle.lock();
    if (request != nullptr && request->execution) request->execution->Cancel();
    RemoveFromWaiting(request);
  });
}

void ExecutionQueue::Grant(Handle handle, uint32_t items) {
  Post([handle = std::move(handle), items] {
    const RequestPtr request = handle.lock();
    if (request != nullptr && request->execution) request->execution->Grant(items);
  });
}

void ExecutionQueue::RemoveFromWaiting(const RequestPtr& request) {
  if (std::erase(waiting_, request) != 0) Finish(*request, Withdrawn());
}

void ExecutionQueue::Finish(Request& request, Result result) {
  if (request.is_counted) --load_;
  request.on_result(std::move(result));
}

void ExecutionQueue::AddCaller(CallerPtr caller, std::shared_ptr<Doorbell> doorbell) {
  Post([this, caller = std::move(caller), doorbell = std::move(doorbell)] {
    Adopt(caller, doorbell);
  });
}

void ExecutionQueue::Adopt(const CallerPtr& caller, const std::shared_ptr<Doorbell>& doorbell) {
  if (successor_ != nullptr) return successor_->Adopt(caller, doorbell);
  if (is_closed_) return caller->Close(refusal_);
  if (!caller_wait_) {
    Waiter waiter(doorbell);
    const absl::StatusOr<int> fd = waiter.OpenDescriptor();
    if (!fd.ok()) return caller->Close(ToErrorValue(fd.status()));
    caller_wait_.emplace(std::move(waiter)).watch.emplace(*fd);
  }
  caller->MoveTo(shared_from_this());
  callers_.push_back(caller);
}

void ExecutionQueue::RemoveCaller(const CallerPtr& caller) {
  DoWork();
  std::erase(callers_, caller);
  if (callers_.empty()) caller_wait_.reset();
}

void ExecutionQueue::HandOver(std::shared_ptr<ExecutionQueue> successor,
                              std::vector<uint32_t> its_actors) {
  Post([this, successor = std::move(successor), its_actors = std::move(its_actors)] {
    successor->actor_instances_ = its_actors;
    successor_ = successor;
    successor->predecessor_ = weak_from_this();
    if (!caller_wait_) return;
    const std::shared_ptr<Doorbell> doorbell = caller_wait_->waiter.doorbell();
    caller_wait_.reset();
    for (const CallerPtr& caller : std::exchange(callers_, {})) successor->Adopt(caller, doorbell);
  });
}

void ExecutionQueue::RefuseCallers(Value error) {
  Post([this, error = std::move(error)] { refusal_of_callers_ = error; });
}

void ExecutionQueue::Connect(Opener open, absl::AnyInvocable<void(absl::Status)> on_connected) {
  Post([this, open = std::move(open), on_connected = std::move(on_connected)]() mutable {
    on_connected(ToStatus(CatchErrors([&] { return ToErrorValue(Open(open)); })));
  });
}

absl::Status ExecutionQueue::Open(Opener& open) {
  RETURN_IF_ERROR(ToStatus(refusal_));
  RETURN_IF_ERROR(open(feeder_));
  ASSIGN_OR_RETURN(const int fd, feeder_->waiter().OpenDescriptor());
  if (!watch_) watch_.emplace(fd);
  return absl::OkStatus();
}

void ExecutionQueue::LoseReplica(Replica replica, Value error) {
  Post([this, replica, error = std::move(error)] {
    suspending_.Cancel();
    if (feeder_ != nullptr) feeder_->LoseReplica(replica, error);
  });
}

void ExecutionQueue::Suspend(Value error) {
  Post([this, error = std::move(error)] {
    suspended_at_ = Clock::now();
    suspension_ = error;
    if (feeder_ != nullptr) feeder_->Suspend(error);
  });
}

void ExecutionQueue::SuspendWhenIdle(Callback on_suspended) {
  Post([this, on_suspended = std::move(on_suspended)]() mutable {
    if (feeder_ != nullptr) suspending_.Spawn(AwaitSuspension(std::move(on_suspended)));
  });
}

Async<> ExecutionQueue::AwaitSuspension(Callback on_suspended) {
  for (bool has_suspended = false; !has_suspended;) {
    co_await daglane::Sleep(client::kIdleCheck);
    has_suspended = feeder_->TrySuspend();
    // It may have collected results.
    Post([] {});
  }
  on_suspended();
}

void ExecutionQueue::Drain(Value error, Callback on_drained) {
  Post([this, error = std::move(error), on_drained = std::move(on_drained)]() mutable {
    if (!IsError(refusal_)) refusal_ = error;
    on_drained_.push_back(std::move(on_drained));
  });
}

void ExecutionQueue::Close(Value error, Callback on_closed) {
  Post([this, error = std::move(error), on_closed = std::move(on_closed)]() mutable {
    refusal_ = error;
    is_closed_ = true;
    watch_.reset();
    caller_wait_.reset();
    scope_.Cancel();
    suspending_.Cancel();
    if (feeder_ != nullptr) feeder_->Close(error);
    const std::vector<CallerPtr> callers = std::exchange(callers_, {});
    DoWork();
    feeder_ = nullptr;
    for (const CallerPtr& caller : callers) caller->Close(error);
    on_closed();
  });
}

void ExecutionQueue::Advance() {
  if (watch_) feeder_->waiter().EndSleep();
  if (caller_wait_) caller_wait_->waiter.EndSleep();
  DoWork();
  Clock::now() < polled_until_ ? BusyPoller::Current().Add(shared_from_this()) : Sleep();
}

void ExecutionQueue::Sleep() {
  if (!watch_ || (running_.empty() && waiting_.empty() && callers_.empty())) return;
  feeder_->waiter().BeginSleep();
  if (caller_wait_) caller_wait_->waiter.BeginSleep();
  DoWork();
  watch_->WhenReadable([this] { Advance(); });
  if (caller_wait_) caller_wait_->watch->WhenReadable([this] { Advance(); });
  if (!is_timing_ && !running_.empty()) scope_.Spawn(WatchTheTime());
}

// It logs long waits, and ends the streams that pass their deadlines while they take no steps.
Async<> ExecutionQueue::WatchTheTime() {
  is_timing_ = true;
  while (!running_.empty()) {
    const Clock::duration until_long = feeder_->CheckForLongWait() - Clock::now();
    co_await daglane::Sleep(signature_.streams ? kStreamDeadlineCheck : until_long);
    if (signature_.streams) Post([] {});
  }
  is_timing_ = false;
}

bool ExecutionQueue::HasWork() const {
  return (!running_.empty() && feeder_->AnyArrived(std::numeric_limits<uint64_t>::max())) ||
         std::ranges::any_of(callers_, &PolledCaller::HasInput);
}

void ExecutionQueue::DoWork() {
  // Callers that keep pace with the graph could otherwise keep the loop from its other work.
  size_t rounds = signature_.max_inflight + 1;
  do {
    // A failed try to start one may have collected outputs, so answering gets the last word.
    while (StartOldest() || AnswerAll()) {
    }
    if (rounds-- != 0) continue;
    if (!std::exchange(will_go_on_, true)) Post([this] { will_go_on_ = false; });
    return;
  } while (PollCallers());
  // What has started or finished here may be what the next version was waiting for.
  if (successor_ != nullptr) successor_->Post([] {});
  if (on_drained_.empty() || !IsIdle()) return;
  for (Callback& on_drained : std::exchange(on_drained_, {})) on_drained();
}

bool ExecutionQueue::IsIdle() const {
  return running_.empty() && waiting_.empty() &&
         std::ranges::none_of(callers_, &PolledCaller::OwesAnswers);
}

bool ExecutionQueue::Serves(uint64_t client) const {
  auto is_its = [client](const RequestPtr& request) { return request->client == client; };
  const std::shared_ptr<const ExecutionQueue> earlier = predecessor_.lock();
  return std::ranges::any_of(waiting_, is_its) ||
         std::ranges::any_of(std::views::values(running_), is_its) ||
         (earlier != nullptr && earlier->Serves(client));
}

bool ExecutionQueue::PollCallers() {
  bool had_input = false;
  for (const CallerPtr& caller : callers_) {
    if (!caller->HasInput()) continue;
    if (RequestPtr request = caller->Poll()) {
      IsError(refusal_of_callers_) ? Finish(*request, {refusal_of_callers_})
                                   : waiting_.push_back(std::move(request));
    }
    had_input = true;
  }
  return had_input;
}

bool ExecutionQueue::AnswerAll() {
  if (running_.empty()) return false;
  feeder_->TakeNews(news_);
  if (news_.empty()) return false;
  for (const uint64_t number : news_) Answer(number);
  news_.clear();
  const Deadline now = Clock::now();
  is_quick_ = now - last_start_ < kQuickExecution;
  if (!callers_.empty()) {
    polled_until_ = now + kPollTime;
  } else if (running_.empty()) {
    polled_until_ = {};
  }
  return true;
}

void ExecutionQueue::Answer(uint64_t number) {
  const auto found = running_.find(number);
  if (found == running_.end()) return;
  const RequestPtr request = found->second;
  while (std::optional<Value> item = request->execution->TakeItem())
    request->on_item(*std::move(item));
  if (!request->execution->has_finished()) return;
  running_.erase(found);
  const client::ExecutionRef execution = std::move(request->execution);
  Result result{.outputs = std::vector<Value>(execution->num_outputs())};
  for (size_t output = 0; output < result.outputs.size(); ++output)
    result.outputs[output] = execution->Take(output);
  Finish(*request, std::move(result));
}

bool ExecutionQueue::StartOldest() {
  if (waiting_.empty() || (!watch_ && !IsError(refusal_))) return false;
  auto next = waiting_.begin();
  // A client's executions stay in order, since the two versions may share an actor.
  if (const auto earlier = predecessor_.lock(); earlier && signature_.is_ordered && !is_closed_) {
    next = std::ranges::find_if_not(
        waiting_, [&](const RequestPtr& each) { return earlier->Serves(each->client); });
    if (next == waiting_.end()) return false;
  }
  const RequestPtr request = *next;
  if (request->ticket && !actor_instances_.empty()) Retarget(request->ticket->precedents);
  const Value refusal = CatchErrors([&] {
    if (Value error = RefusalOf(*request); IsError(error)) return error;
    return feeder_->Submit(request->inputs, client::kAtOnce, request->execution,
                           {request->expiry, request->on_item != nullptr,
                            request->ticket ? &*request->ticket : nullptr, request->client});
  });
  if (!request->execution && !IsError(refusal)) return false;
  waiting_.erase(next);
  request->inputs.clear();
  if (request->execution) {
    running_[request->execution->number()] = request;
    last_start_ = Clock::now();
    if (is_quick_) polled_until_ = last_start_ + kPollTime;
  } else {
    Finish(*request, {refusal});
  }
  return true;
}

// A handle knows the positions of actors in the version at which it was found.
void ExecutionQueue::Retarget(Precedents& precedents) const {
  for (auto* each = precedents.begin(); each != precedents.end();) {
    const auto actor = std::ranges::find(actor_instances_, InstanceOfSource(each->source));
    if (each->awaits_calls()) each->actor = static_cast<int32_t>(actor - actor_instances_.begin());
    each =
        each->awaits_calls() && actor == actor_instances_.end() ? precedents.erase(each) : each + 1;
  }
}

Value ExecutionQueue::RefusalOf(const Request& request) const {
  if (IsError(refusal_)) return refusal_;
  // Its ticket may list calls to a worker that has since died, and of which the next will not hear.
  const bool is_stale = request.ticket &&
                        std::ranges::any_of(request.ticket->precedents, &Precedent::awaits_calls) &&
                        request.ticket_arrival < suspended_at_;
  return is_stale ? suspension_ : Value();
}

}  // namespace daglane::daemon
