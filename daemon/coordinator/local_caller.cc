#include "daemon/coordinator/local_caller.h"

#include <ranges>

#include "core/value/error_value.h"

namespace daglane::daemon {

void LocalCaller::Post(std::shared_ptr<LocalCaller> caller,
                       absl::AnyInvocable<void(LocalCaller&)> change) {
  const EventLoop loop = caller->loop_;
  loop.Post([caller = std::move(caller), change = std::move(change)]() mutable {
    change(*caller);
    caller->queue_->Advance();
  });
}

bool LocalCaller::HasInput() const { return CanFlush() || HasRequest(); }

bool LocalCaller::HasRequest() const {
  if (!(is_whole() ? IsReady() : channels_.reader->Readable())) return false;
  return unwritten_.empty() && !IsWaiting() && unanswered_.size() < signature_.max_inflight;
}

bool LocalCaller::IsReady() const {
  return is_whole() && (!header_.is_gated || released_.contains(next_number_) ||
                        cancelled_.contains(next_number_));
}

bool LocalCaller::IsWaiting() const {
  if (unanswered_.empty()) return false;
  const Unanswered& latest = unanswered_.rbegin()->second;
  return !latest.result && !latest.request->execution;
}

ExecutionQueue::RequestPtr LocalCaller::Poll() {
  Flush();
  if (!HasRequest()) return nullptr;
  while (!is_whole() && channels_.reader->Readable()) {
    values_.push_back(CatchErrors([&] { return channels_.reader->Read(); }));
    if (values_.size() == 1) header_ = client::RequestHeader::TakeFrom(values_[0]);
  }
  return IsReady() ? TakeRequest() : nullptr;
}

ExecutionQueue::RequestPtr LocalCaller::TakeRequest() {
  const uint64_t number = next_number_++;
  auto request = std::make_shared<ExecutionQueue::Request>();
  request->inputs = std::exchange(values_, {});
  request->inputs.resize(signature_.inputs.size());
  request->expiry = header_.deadline;
  request->on_result = [weak = weak_from_this(), number](ExecutionQueue::Result result) {
    if (const std::shared_ptr<LocalCaller> self = weak.lock())
      self->OnResult(number, std::move(result));
  };
  request->client = id_;
  if (header_.wants_items) {
    request->on_item = [weak = weak_from_this(), number](Value item) {
      if (const std::shared_ptr<LocalCaller> self = weak.lock())
        self->Write(0, std::move(item), stream::ResultTag{number, /*is_item=*/true});
    };
  }
  if (auto released = released_.extract(number)) {
    request->ticket = std::move(released.mapped().ticket);
    request->ticket_arrival = released.mapped().arrival;
  } else {
    request->ticket = {.source = source_, .number = number + 1};
  }
  unanswered_[number] = {request, queue_};
  const bool is_cancelled = cancelled_.erase(number) != 0;
  const absl::Status open = gate_->CheckOpen();
  if (!is_cancelled && open.ok()) return request;
  OnResult(number,
           is_cancelled ? ExecutionQueue::Withdrawn() : ExecutionQueue::Result{ToErrorValue(open)});
  return nullptr;
}

void LocalCaller::Release(uint64_t number, Ticket ticket) {
  if (number >= next_number_) released_[number] = {std::move(ticket), Clock::now()};
}

void LocalCaller::Cancel(uint64_t number) {
  if (number >= next_number_) {
    cancelled_.insert(number);
  } else if (const auto found = unanswered_.find(number); found != unanswered_.end()) {
    found->second.queue->Cancel(found->second.request);
  }
}

void LocalCaller::Grant(uint64_t number, uint32_t items) const {
  const auto found = unanswered_.find(number);
  if (found != unanswered_.end()) found->second.queue->Grant(found->second.request, items);
}

void LocalCaller::Leave() {
  queue_->RemoveCaller(shared_from_this());
  for (const Unanswered& each : std::views::values(unanswered_)) each.queue->Withdraw(each.request);
}

void LocalCaller::OnResult(uint64_t number, ExecutionQueue::Result result) {
  auto next = unanswered_.find(number);
  next->second.result = std::move(result);
  if (signature_.is_ordered) next = unanswered_.begin();
  for (; next != unanswered_.end() && next->second.result; next = unanswered_.erase(next))
    WriteAnswer(next->first, *next->second.result);
}

void LocalCaller::WriteAnswer(uint64_t number, ExecutionQueue::Result& result) {
  if (IsError(result.refusal)) result.outputs.assign(signature_.outputs.size(), result.refusal);
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const bool is_tagged = i == 0 && !signature_.is_ordered;
    Write(i, std::move(result.outputs[i]),
          is_tagged ? std::optional(stream::ResultTag{number}) : std::nullopt);
  }
}

void LocalCaller::Write(size_t output, Value value, std::optional<stream::ResultTag> tag) {
  unwritten_.emplace_back(output, std::move(value), tag);
  Flush();
}

void LocalCaller::Flush() {
  for (; CanFlush(); unwritten_.pop_front()) {
    Unwritten& next = unwritten_.front();
    const Value tag = next.tag ? next.tag->ToValue() : Value();
    const absl::Status sent = WriteWithTicket(*channels_.writer, std::move(next.value), tag);
    if (sent.ok()) continue;
    const std::string& name = signature_.outputs[next.output].name;
    WriteError(*channels_.writer, ToErrorValue(Within("the output " + Quote(name), sent)), tag);
  }
}

}  // namespace daglane::daemon
