#include "feeder/graph_channels.h"

#include "core/value/error_value.h"
#include "feeder/signature.h"

namespace daglane::client {

GraphChannels::GraphChannels(const v1::Plan& plan, Endpoints endpoints,
                             ChannelBackendOptions options)
    : options_(std::move(options)),
      source_(options_.order, options_.source),
      recorder_(std::move(endpoints.recorder)),
      counters_(*recorder_, plan.options().max_inflight()),
      inputs_(plan.inputs_size()),
      sockets_(std::move(endpoints.sockets)) {
  if (!SpansNodes(plan)) options_.relay = nullptr;
  absl::flat_hash_map<int, Input*> inputs;
  for (int i = 0; i < plan.inputs_size(); ++i) {
    const v1::PlannedValue& value = plan.values(plan.inputs(i));
    inputs_[i] = {.name = value.name(), .hint_check = TransportHintCheck(value.hint())};
    inputs[plan.inputs(i)] = &inputs_[i];
  }
  absl::flat_hash_map<int, int> output_channels;
  for (const v1::Step& step : plan.feeder().steps()) {
    if (step.has_receive()) {
      output_channels[plan.channels(step.receive()).value()] = step.receive();
      continue;
    }
    ChannelWriter* writer =
        writers_.emplace_back(std::move(endpoints.writers.at(step.send()))).get();
    const auto input = inputs.find(plan.channels(step.send()).value());
    live_writers_.push_back(writer);
    const v1::Placement& actor = plan.actors(plan.channels(step.send()).readers(0));
    const std::optional<Replica> reader =
        actor.has_replica() ? std::optional(Replica::From(actor.replica())) : std::nullopt;
    if (input == inputs.end()) {
      starts_.push_back({writer, {}, reader});
    } else {
      input->second->outlets.push_back(
          {writer, endpoints.ProbeOf(step.send(), Position::Kind::kSend), reader});
    }
  }
  for (const int output : plan.outputs()) {
    const int channel = output_channels.at(output);
    readers_.push_back(std::move(endpoints.readers.at(channel)));
    probes_.push_back(endpoints.ProbeOf(channel, Position::Kind::kReceive));
  }
}

Ticket GraphChannels::NextTicket(const Ticket* given) {
  Ticket ticket = source_.Submit().ticket;
  if (given == nullptr || given->source == 0) return ticket;
  std::ranges::copy(given->precedents, std::back_inserter(ticket.precedents));
  ticket.precedents.push_back(
      {.source = given->source, .count = given->number, .rule = Precedent::Rule::kIdentity});
  return ticket;
}

void GraphChannels::Write(uint64_t execution, std::span<Value> values, const Value& ticket,
                          Deadline deadline, ReplicaChoice replicas) {
  if (deadline != kNever) [[unlikely]] {
    Limit(execution, std::max<int64_t>(deadline.time_since_epoch().count(),
                                       SharedCounters::kEarliestDeadline));
  }
  counters_.BeginSend(execution);
  for (size_t i = 0; i < values.size(); ++i) {
    Input& input = inputs_[i];
    const absl::Status kept =
        values[i].is_skipped() ? absl::OkStatus() : input.hint_check.Check(values[i]);
    if (!kept.ok()) [[unlikely]] {
      values[i] = InputFailure(input.name, ErrorCode::kTaskFailed, kept);
    }
    for (const Outlet& outlet : input.outlets) {
      if (!replicas.Visits(outlet.reader)) continue;
      recorder_->Trace(outlet.probe.position, execution, [&] {
        outlet.probe.CountWrite(values[i]);
        const bool is_last = &outlet == &input.outlets.back();
        const absl::Status sent =
            is_last ? WriteWithTicket(*outlet.writer, std::move(values[i]), ticket)
                    : WriteWithTicket(*outlet.writer, Value(values[i]), ticket);
        if (!sent.ok()) [[unlikely]] {
          WriteError(*outlet.writer, InputFailure(input.name, ErrorCode::kCapacity, sent), ticket);
        }
        return true;
      });
    }
  }
  for (const Outlet& start : starts_) {
    if (replicas.Visits(start.reader)) Start(*start.writer, ticket, {});
  }
  counters_.EndSend();
}

bool GraphChannels::Signal(const Value& ticket, const Value& value) const {
  if (!std::ranges::all_of(starts_, &ChannelWriter::Writable, &Outlet::writer)) return false;
  for (const Outlet& start : starts_) Start(*start.writer, ticket, value);
  return true;
}

void GraphChannels::Start(ChannelWriter& writer, const Value& ticket, Value value) {
  // If there is no memory for the ticket, a null alone is sent, which always fits. The actor
  // then runs this execution without waiting for other work. With no value at all, it would
  // wait for ever.
  if (!WriteWithTicket(writer, std::move(value), ticket).ok()) writer.Write({}).IgnoreError();
}

void GraphChannels::LoseReplica(Replica replica) {
  auto forget = [&](std::vector<Outlet>& outlets) {
    std::erase_if(outlets, [&](const Outlet& outlet) {
      return outlet.reader == replica && std::erase(live_writers_, outlet.writer) != 0;
    });
  };
  forget(starts_);
  for (Input& input : inputs_) forget(input.outlets);
}

Value GraphChannels::Borrow(size_t input, DType dtype, Dims shape) {
  const std::vector<Outlet>& outlets = inputs_[input].outlets;
  return BorrowOrAllocate(outlets.empty() ? nullptr : outlets.back().writer, dtype, shape);
}

void GraphChannels::Limit(uint64_t execution, int64_t deadline) const {
  recorder_->shared_counters().SetDeadline(execution, deadline);
  if (options_.relay == nullptr) return;
  internal::Limit limit;
  limit.set_deployment(options_.source.deployment);
  limit.set_execution(execution);
  if (deadline != SharedCounters::kCancelled) limit.set_nanoseconds(deadline - ReadClock());
  options_.relay(limit);
}

}  // namespace daglane::client
