#include "worker/calls/caller.h"

namespace daglane::worker {

Caller::Caller(WorkerContext& context, MethodTable& methods,
               std::shared_ptr<ResultSender::Outbox> outbox,
               std::function<void(const Caller&)> on_gone)
    : context_(context),
      methods_(methods),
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
  if (!incoming_.Receive()) return has_gone();
  const Ticket& ticket = incoming_.header->ticket;
  if (ticket.precedents.empty()) [[likely]] {
    return true;
  }
  // This call may wait for an execution that waits for an earlier call, which failed on its way.
  context_.execution_order.FinishCalls(ticket.source, ticket.number - 1);
  return context_.execution_order.Allows(ticket.precedents, ExecutionOrder::Yield::kToOlderWork);
}

void Caller::Advance() {
  if (!Runnable()) return;
  if (!incoming_.Receive()) return on_gone_(*this);
  const stream::CallHeader& header = *incoming_.header;
  Value result = methods_.Call(header, incoming_.args);
  context_.execution_order.FinishCalls(header.ticket.source, header.ticket.number);
  incoming_.header.reset();
  incoming_.args.clear();
  outbox_->Send(std::move(result));
}

}  // namespace daglane::worker
