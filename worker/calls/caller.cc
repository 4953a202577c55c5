#include "worker/calls/caller.h"

#include "core/value/skipped_value.h"
#include "transport/stream/result_tag.h"

namespace daglane::worker {

Caller::Caller(WorkerContext& context, MethodTable& methods, CallQueue& queue,
               std::shared_ptr<ResultSender::Outbox> outbox,
               std::function<void(const Caller&)> on_gone)
    : context_(context),
      methods_(methods),
      queue_(queue),
      outbox_(std::move(outbox)),
      on_gone_(std::move(on_gone)),
      incoming_{.reader = {outbox_->stream(), context.waiter.doorbell()}} {}

bool Caller::Incoming::Receive() {
  while (!is_damaged && (!header || args.size() < header->num_args)) {
    std::optional<Value> value = reader.Receive();
    if (!value) return false;
    if (header) {
      args.push_back(*std::move(value));
      continue;
    }
    encoded_header = *std::move(value);
    absl::StatusOr<stream::CallHeader> parsed = stream::CallHeader::Parse(encoded_header);
    is_damaged = !parsed.ok();
    if (parsed.ok()) header = *std::move(parsed);
  }
  return !is_damaged;
}

bool Caller::Runnable() const {
  if (!outbox_->is_empty()) return false;
  if (!unsent_.empty()) return true;
  if (num_queued_ != 0) context_.execution_order.NoteWaitingCall(queued_source_);
  if (!incoming_.Receive()) return has_gone() && num_results_ == num_calls_;
  const stream::CallHeader& header = *incoming_.header;
  // A call starts only after the earlier ones, or with them.
  if (num_queued_ != 0 &&
      (header.signature != queued_signature_ || !queue_.HasRoomFor(*queued_task_) ||
       std::ranges::any_of(incoming_.args, IsPassedOn)))
    return false;
  const Ticket& ticket = header.ticket;
  if (ticket.precedents.empty()) [[likely]] {
    return true;
  }
  // This call may wait for an execution that waits for an earlier call, which failed on its way.
  if (num_queued_ == 0) context_.execution_order.Finish(ticket.source, ticket.number - 1);
  context_.execution_order.NoteWaitingCall(ticket.source);
  return context_.execution_order.Allows(ticket.precedents, ExecutionOrder::Yield::kToOlderWork);
}

void Caller::Advance() {
  // The call is read first, so if it was made after a teardown, that teardown has been counted.
  if (Runnable() && !context_.AwaitsUninstall()) RunNext();
}

void Caller::RunNext() {
  if (!unsent_.empty()) {
    for (; !unsent_.empty() && outbox_->is_empty(); unsent_.pop_front())
      outbox_->Send(std::move(unsent_.front()));
    return;
  }
  if (!incoming_.Receive()) return on_gone_(*this);
  const uint64_t number = num_calls_++;
  std::optional<Value> result = Dispatch(number);
  if (result) {
    const Ticket& ticket = incoming_.header->ticket;
    if (num_queued_ == 0) context_.execution_order.Finish(ticket.source, ticket.number);
  }
  incoming_.header.reset();
  incoming_.args.clear();
  if (result) OnResult(number, *std::move(result));
}

std::optional<Value> Caller::Dispatch(uint64_t number) {
  const stream::CallHeader& header = *incoming_.header;
  const MethodTable::Entry* entry = nullptr;
  Value result = CatchErrors([&] {
    const absl::StatusOr<const MethodTable::Entry*> found =
        methods_.Prepare(header, incoming_.args);
    if (!found.ok()) return ToErrorValue(found.status());
    entry = *found;
    if (entry->is_queued) return entry->task->Preempt(incoming_.args);
    if (entry->task != nullptr) {
      if (Value cancelled = methods_.CheckCancelled(*entry->task, header.ticket);
          IsError(cancelled))
        return cancelled;
    }
    return methods_.Call(*entry, incoming_.args);
  });
  if (entry == nullptr || !entry->is_queued || IsPassedOn(result)) return result;
  ++num_queued_;
  queued_task_ = entry->task;
  queued_signature_ = header.signature;
  queued_source_ = header.ticket.source;
  queue_.Add(entry->task, {this, number, header.ticket, std::move(incoming_.args)});
  return std::nullopt;
}

void Caller::OnStart(const Ticket& ticket) {
  --num_queued_;
  context_.execution_order.Finish(ticket.source, ticket.number);
}

void Caller::OnResult(uint64_t call, Value result) {
  result = methods_.ForCaller(std::move(result));
  // Once one result has overtaken another, a count no longer tells which is the oldest.
  is_in_order_ &= call == num_results_++;
  if (!is_in_order_) result = stream::ResultTag{call}.On(std::move(result));
  if (unsent_.empty() && outbox_->is_empty()) [[likely]] {
    return outbox_->Send(std::move(result));
  }
  unsent_.push_back(SettleResult(std::move(result), /*gpu=*/nullptr));
}

}  // namespace daglane::worker
