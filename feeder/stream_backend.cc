#include "feeder/stream_backend.h"

#include <ranges>

#include "core/base/limits.h"
#include "core/value/wire_codec.h"
#include "feeder/stream_item.h"

namespace daglane::client {

StreamBackend::StreamBackend(const v1::Plan& plan, std::unique_ptr<ServingBackend> executions,
                             std::shared_ptr<Doorbell> doorbell)
    : executions_(std::move(executions)),
      doorbell_(std::move(doorbell)),
      signature_(Signature::Of(plan)),
      rules_(plan, signature_.inputs),
      max_running_(plan.options().max_inflight()) {}

void StreamBackend::Send(std::span<Value> inputs, const Submission& submission) {
  Request added{.submission = submission, .outputs = std::vector<Value>(rules_.num_results())};
  if (submission.ticket != nullptr) added.ticket = *submission.ticket;
  std::ranges::transform(inputs, std::back_inserter(added.progress.inputs), DeepCopy);
  const std::scoped_lock lock(mutex_);
  added.number = num_requests_++;
  Request& request = requests_[added.number] = std::move(added);
  request.submission.ticket = &request.ticket;
  waiting_.push_back(&request);
  SetState(request, Request::State::kWaiting);
  may_admit_ = true;
  StartSteps();
}

void StreamBackend::Cancel(uint64_t request) {
  const std::scoped_lock lock(mutex_);
  const auto found = requests_.find(request);
  if (found == requests_.end() || found->second.has_ended) return;
  if (found->second.state == Request::State::kRunning) executions_->Cancel(request);
  End(found->second, PackError({ErrorCode::kCancelled, "the request was cancelled."}));
  StartSteps();
}

void StreamBackend::Grant(uint64_t request, uint32_t items) {
  const std::scoped_lock lock(mutex_);
  const auto found = requests_.find(request);
  if (found == requests_.end()) return;
  Request& granted = found->second;
  for (; items != 0 && !granted.unread.empty(); --items, granted.unread.pop_front())
    granted.unread_bytes -= granted.unread.front();
  if (granted.state != Request::State::kPaused || MustPause(granted)) return;
  SetState(granted, Request::State::kReady);
  StartSteps();
}

bool StreamBackend::Arrived(size_t output) const {
  auto has_arrived = [this](size_t each) { return executions_->Arrived(each); };
  auto has_work = [&] {
    const Deadline deadline = next_deadline_;
    return std::ranges::any_of(std::views::iota(size_t{0}, rules_.num_results()), has_arrived) ||
           is_advancing_ || is_blocked_ || (deadline != kNever && deadline <= Clock::now());
  };
  if (deliveries_.empty() && has_work()) {
    // Asking is what moves the requests on.
    auto& self = const_cast<StreamBackend&>(*this);
    const std::scoped_lock lock(self.mutex_);
    self.is_advancing_ = true;
    self.Advance();
    self.is_advancing_ = false;
  }
  return deliveries_.HasNext(output);
}

Value StreamBackend::Take(size_t /*output*/, ResultTag& tag) {
  const std::scoped_lock lock(mutex_);
  return deliveries_.Take(tag);
}

void StreamBackend::LoseReplica(Replica replica, const Value& error) {
  const std::scoped_lock lock(mutex_);
  executions_->LoseReplica(replica, error);
  for (Request& request : std::views::values(requests_)) {
    if (request.state == Request::State::kWaiting || !request.replicas.Visits(replica)) continue;
    request.replicas.chosen[replica.set] = ReplicaChoice::kNone;
    if (!request.has_ended) End(request, error);
  }
  StartSteps();
}

void StreamBackend::Advance() {
  for (size_t output = 0; output < rules_.num_results(); ++output) {
    while (executions_->Arrived(output)) Receive(output);
  }
  if (next_deadline_.load() != kNever && next_deadline_.load() <= Clock::now()) EndOverdue();
  StartSteps();
}

void StreamBackend::Receive(size_t output) {
  ResultTag tag;
  Value value = executions_->Take(output, tag);
  if (tag.request == kEveryRequest) [[unlikely]] {
    requests_.clear();
    waiting_.clear();
    ready_.clear();
    open_.clear();
    num_running_ = num_paused_ = 0;
    return deliveries_.Add(0, tag, std::move(value));
  }
  const auto found = requests_.find(tag.request);
  if (found == requests_.end()) return;
  Request& request = found->second;
  request.outputs[output] = std::move(value);
  if (--request.missing != 0) return;
  --num_running_;
  request.is_releasing ? Answer(request) : FinishStep(request);
}

void StreamBackend::FinishStep(Request& request) {
  if (!request.has_ended) {
    const StepRules::Outcome outcome = rules_.Finish(request.progress, request.outputs);
    const std::span visible = std::span(request.outputs).first(signature_.outputs.size());
    if (outcome.has_item && !request.submission.wants_items) {
      request.answer.assign(visible.begin(), visible.end());
    } else if (outcome.has_item && !std::ranges::all_of(visible, &Value::is_skipped)) {
      Value item = CatchErrors([&] { return ItemOf(visible); });
      request.unread_bytes += request.unread.emplace_back(EncodedSize(item));
      deliveries_.Add(0, {request.number, /*is_item=*/true}, std::move(item));
    }
    if (outcome.is_last) End(request, outcome.error);
  }
  std::ranges::fill(request.outputs, Value());
  const bool pauses = !request.has_ended && MustPause(request);
  SetState(request, pauses ? Request::State::kPaused : Request::State::kReady);
}

void StreamBackend::End(Request& request, const Value& error) {
  request.has_ended = true;
  request.progress.inputs.assign(request.progress.inputs.size(), Value::Skipped());
  if (IsError(error)) request.answer.assign(signature_.outputs.size(), error);
  if (request.state == Request::State::kPaused) return SetState(request, Request::State::kReady);
  if (request.state != Request::State::kWaiting) return;
  waiting_.remove(&request);
  Answer(request);
  // No output has come that would have rung.
  doorbell_->Ring();
}

void StreamBackend::Answer(Request& request) {
  request.answer.resize(signature_.outputs.size(), Value::Skipped());
  for (size_t output = 0; output < request.answer.size(); ++output)
    deliveries_.Add(output, {request.number}, std::move(request.answer[output]));
  const uint64_t client = request.submission.client;
  if (request.state != Request::State::kWaiting && --open_[client] == 0) open_.erase(client);
  requests_.erase(uint64_t{request.number});
  may_admit_ = true;
}

void StreamBackend::SetState(Request& request, Request::State state) {
  if (std::exchange(request.state, state) == Request::State::kPaused) --num_paused_;
  if (state == Request::State::kReady) {
    ready_.push_back(&request);
  } else if (state != Request::State::kRunning) {
    next_deadline_ = std::min(next_deadline_.load(), request.submission.deadline);
  }
  if (state != Request::State::kPaused) return;
  ++num_paused_;
  may_admit_ = true;
}

bool StreamBackend::MustPause(const Request& request) const {
  return request.unread.size() >= kMaxUnreadItems ||
         (!request.unread.empty() && request.unread_bytes >= signature_.max_unread_bytes);
}

// The actors see to the deadlines of the requests that take steps.
void StreamBackend::EndOverdue() {
  const Deadline now = Clock::now();
  Deadline next = kNever;
  std::vector<Request*> overdue;
  for (Request& request : std::views::values(requests_)) {
    if (request.state != Request::State::kWaiting && request.state != Request::State::kPaused)
      continue;
    request.submission.deadline <= now ? overdue.push_back(&request)
                                       : void(next = std::min(next, request.submission.deadline));
  }
  next_deadline_ = next;
  for (Request* request : overdue) {
    End(*request, PackError({ErrorCode::kDeadlinePassed,
                             request->state == Request::State::kPaused
                                 ? "the request passed its deadline while its items went unread."
                                 : "the request passed its deadline before its turn came."}));
  }
}

// Other clients' paused requests do not count against a client, so none can shut the others out.
void StreamBackend::Admit() {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const size_t active = requests_.size() - waiting_.size() - num_paused_;
    if (active >= signature_.max_inflight) break;
    Request& request = **next;
    size_t& own = open_[request.submission.client];
    if (own >= signature_.max_inflight) {
      ++next;
      continue;
    }
    ++own;
    next = waiting_.erase(next);
    request.replicas = executions_->loads().Acquire();
    SetState(request, Request::State::kReady);
  }
  executions_->counters().SetOpenRequests(requests_.size() - waiting_.size());
}

void StreamBackend::StartSteps() {
  if (std::exchange(may_admit_, false)) Admit();
  // The steps that one batch has finished start together, so that they form one batch again.
  size_t count =
      executions_->ExpectsMore() ? 0 : std::min(ready_.size(), max_running_ - num_running_);
  const auto burst = std::views::take(ready_, static_cast<ptrdiff_t>(count));
  if (!std::ranges::is_sorted(burst, {}, &Request::replicas))
    std::ranges::stable_sort(burst, {}, &Request::replicas);
  for (; count != 0 && executions_->CanSend(); --count) {
    Request& request = *ready_.front();
    ready_.pop_front();
    StartStep(request, /*more_follow=*/count != 1 && ready_.front()->replicas == request.replicas);
  }
  is_blocked_ = count != 0;
}

void StreamBackend::StartStep(Request& request, bool more_follow) {
  Envelope envelope{.request = request.number,
                    .step = request.progress.step,
                    .flags = more_follow ? Envelope::kMoreFollow : uint64_t{0},
                    .replicas = request.replicas};
  if (request.has_ended) {
    envelope.flags |= Envelope::kEndsRequest | Envelope::kRunsNothing;
    request.is_releasing = true;
    request.submission.deadline = kNever;
  }
  SetState(request, Request::State::kRunning);
  request.missing = request.outputs.size();
  ++num_running_;
  // Writing moves from the values, and later steps need them too.
  absl::InlinedVector<Value, 4> inputs(request.progress.inputs.begin(),
                                       request.progress.inputs.end());
  executions_->Start(inputs, envelope, request.submission);
  request.submission.ticket = nullptr;
}

}  // namespace daglane::client
