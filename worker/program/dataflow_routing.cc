// How a DataflowProgram moves values between its channels, frames and queues.
#include <algorithm>

#include "core/value/skipped_value.h"
#include "core/value/ticketed_value.h"
#include "worker/program/dataflow_program.h"

namespace daglane::worker {

void DataflowProgram::Route() {
  for (Inlet& inlet : inlets_) {
    while (CanReceive(inlet)) Receive(inlet);
  }
  PassOnAllResults();
  for (Outlet& outlet : outlets_) Flush(outlet);
}

bool DataflowProgram::CanReceive(const Inlet& inlet) const {
  if (IsError(inlet.loss)) [[unlikely]] {
    return NextFrameOf(inlet) != nullptr;
  }
  if (inlet.held) return IsNext(inlet, inlet.held->envelope);
  return inlet.has_tensor_path && !inlet.is_prefetching ? inlet.reader->Prefetchable()
                                                        : inlet.reader->Readable();
}

// Where order is kept, the start signals begin the frames, and the replicas' values follow that
// order.
bool DataflowProgram::IsNext(const Inlet& inlet, const Envelope& envelope) const {
  if (!inlet.writer || is_unordered_) return HasPlaceFor(envelope);
  const Frame* next = NextFrameOf(inlet);
  return next != nullptr && next->envelope.execution == envelope.execution;
}

DataflowProgram::Frame* DataflowProgram::NextFrameOf(const Inlet& inlet) const {
  for (Frame* frame : live_) {
    if (frame->awaited[inlet.merge] == &inlet) return frame;
    if (frame->awaited[inlet.merge] != nullptr && !is_unordered_) break;
  }
  return nullptr;
}

void DataflowProgram::Receive(Inlet& inlet) {
  if (IsError(inlet.loss)) [[unlikely]] {
    return Accept(inlet, *NextFrameOf(inlet), inlet.loss);
  }
  if (!inlet.held && inlet.has_tensor_path && !std::exchange(inlet.is_prefetching, true))
    return inlet.reader->Prefetch();
  Inlet::Held next = inlet.held ? *std::exchange(inlet.held, std::nullopt) : Read(inlet);
  if (next.envelope.has(Envelope::kJoin)) {
    must_join_ = communicators_ != nullptr && !progress_.has_joined;
    return;
  }
  if (next.envelope.has(Envelope::kReplicaLost)) {
    return LoseReplica(
        {static_cast<uint8_t>(next.envelope.request), static_cast<uint8_t>(next.envelope.step)},
        next.value);
  }
  if (!IsNext(inlet, next.envelope)) {
    // The earlier execution must not wait for a batch that this one would join.
    inlet.expects_more = false;
    inlet.held = std::move(next);
    return;
  }
  inlet.expects_more = next.envelope.has(Envelope::kMoreFollow);
  Frame& frame = frames_[PlaceOf(next.envelope.execution)];
  if (!frame.is_live) BeginFrame(frame, next.envelope);
  if (!next.ticket.is_null())
    TakeTicket(frame, next.ticket.AsBytes().substr(install_.is_serving() ? sizeof(Envelope) : 0));
  Accept(inlet, frame, std::move(next.value));
}

void DataflowProgram::Accept(Inlet& inlet, Frame& frame, Value value) {
  if (inlet.writer) frame.awaited[inlet.merge] = nullptr;
  SetValue(frame, inlet.reg, std::move(value));
  FinishWork(frame);
}

void DataflowProgram::LoseReplica(Replica replica, const Value& error) {
  for (Inlet& inlet : inlets_) {
    if (inlet.writer != replica) continue;
    inlet.loss = error;
    inlet.held.reset();
    inlet.is_prefetching = inlet.expects_more = false;
  }
  for (Outlet& outlet : outlets_) {
    if (outlet.reader != replica) continue;
    outlet.is_lost = true;
    for (; !outlet.queue.empty(); outlet.queue.pop_front()) FinishWork(*outlet.queue.front().first);
  }
}

DataflowProgram::Inlet::Held DataflowProgram::Read(Inlet& inlet) const {
  const int64_t start = endpoints_.recorder->BeginStep();
  Inlet::Held next{.value = inlet.reader->Read()};
  inlet.is_prefetching = false;
  if (HasTicket(next.value)) next.ticket = daglane::TakeTicket(next.value);
  if (install_.is_serving()) {
    // A value that could not be received has lost its envelope, and so its execution cannot go on.
    if (next.ticket.is_null()) {
      context_.commands.Notify(deployment(), LostEnvelope(next.value));
      return {.envelope = {.flags = Envelope::kJoin}};
    }
    std::string_view bytes = next.ticket.AsBytes();
    next.envelope = Envelope::TakeFrom(bytes);
  } else if (!next.ticket.is_null() &&
             Ticket::Parse(next.ticket.AsBytes()).value_or(Ticket()).number == Ticket::kJoin) {
    next.envelope.flags = Envelope::kJoin;
  } else {
    const uint64_t execution = inlet.num_received++;
    next.envelope = {execution, first_request_ + execution, 0, 0, Envelope::kEndsRequest};
  }
  if (next.envelope.has(Envelope::kJoin) || next.envelope.has(Envelope::kReplicaLost)) return next;
  inlet.probe.CountRead();
  endpoints_.recorder->EndStep(inlet.probe.position, next.envelope.execution, start);
  return next;
}

void DataflowProgram::BeginFrame(Frame& frame, const Envelope& envelope) {
  frame.is_live = true;
  frame.envelope = envelope;
  frame.envelope.flags &= ~uint64_t{Envelope::kMoreFollow};
  frame.uses_left = blank_.uses_left;
  frame.missing = blank_.missing;
  frame.work_left = blank_.work_left;
  live_.push_back(&frame);
  if (auto open = requests_.find(envelope.request); open != requests_.end()) {
    frame.request = open->second;
    if (envelope.has(Envelope::kEndsRequest)) requests_.erase(open);
  } else {
    frame.request = std::make_shared<OpenRequest>(envelope.request);
    if (!envelope.has(Envelope::kEndsRequest)) requests_.emplace(envelope.request, frame.request);
  }
  frame.request->step = static_cast<int64_t>(envelope.step);
  for (uint32_t stage = 0; stage < stages_.size(); ++stage) {
    if (blank_.missing[stage] == 0) Enqueue(frame, stages_[stage]);
  }
  if (frame.awaited.empty()) return;
  for (const Inlet& inlet : inlets_) {
    if (inlet.writer && envelope.replicas.Visits(inlet.writer)) frame.awaited[inlet.merge] = &inlet;
    if (envelope.replicas.Visits(inlet.writer)) continue;
    SetValue(frame, inlet.reg, Value::Skipped());
    --frame.work_left;
  }
}

// Every value of an execution brings the same ticket, less what earlier actors have obeyed.
void DataflowProgram::TakeTicket(Frame& frame, std::string_view bytes) const {
  if (bytes.empty() || std::exchange(frame.has_ticket, true)) return;
  Ticket ticket = Ticket::Parse(bytes).value_or(Ticket());
  TakePrecedents(ticket, frame.precedents);
  if (!ticket.precedents.empty()) ticket.AppendTo(frame.ticket_to_forward);
}

void DataflowProgram::SetValue(Frame& frame, uint32_t reg, Value value) {
  const Register& planned = registers_[reg];
  for (const uint32_t& outlet : planned.outlets) {
    if (outlets_[outlet].is_lost || !frame.envelope.replicas.Visits(outlets_[outlet].reader)) {
      --frame.work_left;
      continue;
    }
    const bool is_last_use = planned.takers.empty() && &outlet == &planned.outlets.back();
    outlets_[outlet].queue.emplace_back(&frame, is_last_use ? std::exchange(value, {}) : value);
  }
  if (planned.takers.empty()) return;
  if (planned.own_writer != nullptr && planned.own_writer->Writable()) {
    const absl::Status sent = planned.own_writer->Write(std::move(value));
    value = sent.ok() ? planned.own_reader->Read() : ToErrorValue(sent);
  }
  // It may view the actor's memory, and other calls may come before the one that takes it.
  value = SettleResult(std::move(value), gpu_);
  if (planned.is_kept) {
    Value& kept = frame.request->kept[reg];
    value = frame.envelope.step == 0 ? kept = value : kept;
  }
  frame.values[reg] = std::move(value);
  for (const uint32_t stage : planned.takers) Supply(frame, stage);
}

void DataflowProgram::Supply(Frame& frame, uint32_t stage) {
  if (--frame.missing[stage] == 0) Enqueue(frame, stages_[stage]);
}

void DataflowProgram::Enqueue(Frame& frame, Stage& stage) {
  Entry& entry = stage.queue.emplace_back(&frame);
  // A plain graph's execution inherits the precedents of the one before, if that is its own
  // client's.
  if (!install_.is_serving() &&
      std::ranges::count(frame.precedents, Precedent::Rule::kIdentity, &Precedent::rule) == 0)
    frame.precedents.empty() ? frame.precedents = stage.precedents
                             : stage.precedents = frame.precedents;
  if (const Value outcome = Preempt(stage, frame); IsPassedOn(outcome))
    return Resolve(stage, entry, outcome);
  if (stage.task->coalesces()) {
    // It runs at once, so that an execution that has skipped a method does not wait for it here.
    TakeArguments(stage, frame);
    Value result;
    stage.task->Run(static_cast<int64_t>(frame.envelope.execution), frame.request.get(), args_,
                    {&result, 1});
    args_.clear();
    entry.state = Entry::State::kRunning;
    return Resolve(stage, entry, result);
  }
  const v1::MethodDef& settings = stage.task->settings();
  if (settings.max_wait_seconds() != 0) entry.due = DeadlineIn(settings.max_wait_seconds());
  if (settings.latest() && stage.kind != Stage::Kind::kRank) SkipSuperseded(stage);
}

Value DataflowProgram::Preempt(const Stage& stage, const Frame& frame) {
  const bool is_later_step = frame.envelope.step != 0;
  if (frame.envelope.has(Envelope::kRunsNothing) || (is_later_step && stage.runs_once))
    return Value::Skipped();
  const bool is_generator = stage.task->settings().generator();
  if (is_generator && is_later_step) return {};
  for (const uint32_t reg : stage.args)
    args_.push_back(registers_[reg].constant ? *registers_[reg].constant : frame.values[reg]);
  // Each rank's own arguments have gone into the choice.
  Value outcome = stage.kind == Stage::Kind::kRank ? args_.back() : stage.task->Preempt(args_);
  args_.clear();
  return is_generator && outcome.is_skipped() ? Exhausted() : outcome;
}

void DataflowProgram::Resolve(Stage& stage, Entry& entry, const Value& outcome) {
  if (entry.state == Entry::State::kWaiting) {
    TakeArguments(stage, *entry.frame);
    args_.clear();
  }
  if (outcome.is_skipped() && !entry.frame->envelope.has(Envelope::kRunsNothing) &&
      !stage.runs_once && !IsExhausted(outcome))
    counters_->CountSkip(stage.planned_task, entry.frame->envelope.execution);
  entry.results.assign(stage.results.size(), outcome);
  entry.state = Entry::State::kDone;
  has_results_ = true;
}

// The newest entry is the only one that can have made another out of date.
void DataflowProgram::SkipSuperseded(Stage& stage) {
  const Envelope& newest = stage.queue.back().frame->envelope;
  for (Entry& entry : stage.queue) {
    const Envelope& other = entry.frame->envelope;
    if (&entry == &stage.queue.back()) return;
    if (entry.state != Entry::State::kWaiting || other.client != newest.client) continue;
    if (other.execution > newest.execution)
      return Resolve(stage, stage.queue.back(), Value::Skipped());
    Resolve(stage, entry, Value::Skipped());
  }
}

void DataflowProgram::TakeArguments(const Stage& stage, Frame& frame) {
  for (const uint32_t reg : stage.args) {
    if (const std::optional<Value>& constant = registers_[reg].constant) {
      args_.push_back(*constant);
    } else {
      Value& value = frame.values[reg];
      args_.push_back(--frame.uses_left[reg] == 0 ? std::exchange(value, {}) : value);
    }
  }
}

void DataflowProgram::PassOnAllResults() {
  while (std::exchange(has_results_, false)) {
    for (Stage& stage : stages_) PassOnResults(stage);
  }
}

// A replica's death can end a request while one of its steps is still on its way.
bool DataflowProgram::IsEarlyRelease(const Frame& frame) const {
  return frame.envelope.has(Envelope::kRunsNothing) &&
         std::ranges::any_of(live_, [&](const Frame* other) {
           return other != &frame && other->envelope.request == frame.envelope.request;
         });
}

void DataflowProgram::PassOnResults(Stage& stage) {
  for (auto entry = stage.queue.begin(); entry != stage.queue.end();) {
    const bool is_early = entry->state == Entry::State::kDone && IsEarlyRelease(*entry->frame);
    holds_release_ |= is_early;
    if (entry->state != Entry::State::kDone || is_early) {
      if (!is_unordered_) return;
      ++entry;
      continue;
    }
    // A task never takes its own results, so its queue stays as it is meanwhile.
    Frame& frame = *entry->frame;
    for (size_t i = 0; i < stage.results.size(); ++i)
      SetValue(frame, stage.results[i], std::move(entry->results[i]));
    if (stage.next_call) Supply(frame, *stage.next_call);
    entry = stage.queue.erase(entry);
    FinishWork(frame);
  }
}

void DataflowProgram::Flush(Outlet& outlet) {
  while (!outlet.queue.empty() && CanSend(*outlet.writer)) {
    Frame& frame = *outlet.queue.front().first;
    Value value = std::move(outlet.queue.front().second);
    outlet.queue.pop_front();
    Envelope envelope = frame.envelope;
    if (!outlet.queue.empty()) envelope.flags |= Envelope::kMoreFollow;
    Value ticket;
    if (install_.is_serving()) {
      ticket = envelope.ToValue(frame.ticket_to_forward);
    } else if (!frame.ticket_to_forward.empty()) {
      ticket = WithPythonType(Value::Bytes(frame.ticket_to_forward), PythonType::kTicket);
    }
    endpoints_.recorder->Trace(outlet.probe.position, envelope.execution, [&] {
      outlet.probe.CountWrite(value);
      Send(*outlet.writer, std::move(value), ticket, outlet.planned_task);
      return true;
    });
    FinishWork(frame);
  }
}

void DataflowProgram::FinishWork(Frame& frame) {
  if (--frame.work_left != 0) return;
  live_.erase(std::ranges::find(live_, &frame));
  if (frame.envelope.has(Envelope::kEndsRequest)) ended_.push_back(std::move(frame.request));
  frame.request.reset();
  frame.is_live = frame.has_ticket = false;
  context_.execution_order.FinishExecution(frame.precedents);
  frame.precedents.clear();
  frame.ticket_to_forward.clear();
  has_results_ |= std::exchange(holds_release_, false);
  ++progress_.finished;
  counters_->FinishExecution(inlets_[0].probe.position);
}

}  // namespace daglane::worker
