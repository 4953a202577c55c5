#include "worker/program/sequential_program.h"

#include "core/base/status.h"
#include "core/value/skipped_value.h"
#include "core/value/ticketed_value.h"
#include "worker/program/sequential_builder.h"

namespace daglane::worker {

absl::Status SequentialProgram::Build() {
  RETURN_IF_ERROR(Builder(*this).Build());
  if (steps_.empty()) {
    wait_ = Wait::kIntroduction;
  } else {
    counters_->Stop(steps_[0].probe.position);
  }
  return absl::OkStatus();
}

void SequentialProgram::Advance() {
  if (communicators_ != nullptr && (!progress_.has_joined || steps_.empty())) [[unlikely]] {
    return JoinInTurn();
  }
  for (const size_t first = cursor_; cursor_ < steps_.size(); ++cursor_) {
    const Step& step = steps_[cursor_];
    if ((!has_ticket_ || IsMyTurn()) &&
        endpoints_.recorder->Trace(step.probe.position, execution_, [&] { return Take(step); })) {
      continue;
    }
    if (cursor_ != first) counters_->Stop(step.probe.position);
    return SettleResults();
  }
  for (const uint32_t reg : unread_) registers_[reg] = {};
  unsettled_ = {};
  cursor_ = 0;
  ++execution_;
  request_.Renew();
  counters_->FinishExecution(steps_[0].probe.position);
  progress_.finished = execution_;
  if (has_ticket_) [[unlikely]] {
    context_.execution_order.FinishExecution(precedents_);
    ForgetTicket();
  }
}

void SequentialProgram::JoinInTurn() {
  if (!Runnable()) return;
  if (wait_ == Wait::kStep) {
    if (Value signal = steps_[0].reader->Read(); HasTicket(signal)) AcceptTicket(signal);
  }
  if (wait_ != Wait::kIntroduction && !IsMyTurn()) return;
  ForgetTicket();
  communicators_->Join();
  progress_.has_joined = true;
}

uint64_t SequentialProgram::AcceptTicket(Value& value) {
  Ticket ticket = Ticket::Parse(TakeTicket(value).AsBytes()).value_or(Ticket{.number = 1});
  if (std::exchange(has_ticket_, true)) return ticket.number;
  TakePrecedents(ticket, precedents_);
  if (!ticket.precedents.empty()) ticket_to_forward_ = ticket.ToValue();
  return ticket.number;
}

bool SequentialProgram::IsMyTurn() {
  const bool is_allowed =
      context_.execution_order.Allows(precedents_, ExecutionOrder::Yield::kToOlderWork);
  wait_ = is_allowed ? Wait::kStep : Wait::kTurn;
  if (is_allowed) SkipIfCallsAreMissing(execution_, precedents_);
  return is_allowed;
}

void SequentialProgram::ForgetTicket() {
  has_ticket_ = false;
  precedents_.clear();
  ticket_to_forward_ = {};
}

inline bool SequentialProgram::Take(const Step& step) {
  if (step.reader != nullptr) {
    if (!CanReceive(step)) return false;
    if (step.prefetch) [[unlikely]] {
      step.reader->Prefetch();
    } else {
      Value& value = registers_[step.value.reg] = step.reader->Read();
      if (HasTicket(value) && AcceptTicket(value) == Ticket::kJoin) [[unlikely]] {
        // The signal is for the graph's ranks, and this actor has none.
        return ForgetTicket(), false;
      }
      step.probe.CountRead();
    }
  } else if (step.task != nullptr) {
    if (step.task->group() != nullptr && !ArriveAtGroup(step)) return false;
    if (step.chain == nullptr || IsOverdue(execution_) || !RunChain()) Run(step);
  } else {
    if (!CanSend(*step.writer)) return false;
    step.probe.CountWrite(registers_[step.value.reg]);
    Send(*step.writer, Fetch(step.value), ticket_to_forward_, step.planned_task);
  }
  return true;
}

// A rank that comes too late brings that as its failure, so all ranks skip the task or none does.
bool SequentialProgram::ArriveAtGroup(const Step& step) {
  const std::span args = std::span(args_).first(step.args.size());
  for (size_t i = 0; i < args.size(); ++i) args[i] = registers_[step.args[i].reg];
  Value outcome = step.task->Preempt(args);
  std::ranges::fill(args, Value());
  if (!IsError(outcome) && IsOverdue(execution_))
    outcome = OverdueError(execution_, step.planned_task);
  step.task->group()->Arrive(outcome);
  return step.task->group()->AllArrived();
}

void SequentialProgram::Run(const Step& step) {
  SettleResults();
  for (size_t i = 0; i < step.args.size(); ++i) args_[i] = Fetch(step.args[i]);
  const std::span args = std::span(args_).first(step.args.size());
  const std::span results = std::span(registers_).subspan(step.value.reg, step.num_results);
  if (IsOverdue(execution_) && step.task->group() == nullptr && std::ranges::none_of(args, IsError))
      [[unlikely]] {
    std::ranges::fill(args, Value());
    std::ranges::fill(results, OverdueError(execution_, step.planned_task));
    return;
  }
  counters_->BeginTask(step.planned_task);
  step.task->Run(execution_, &request_, args, results);
  if (gpu_ != nullptr && IsError(results[0])) context_.gpu_monitor->CheckAfter(results[0]);
  counters_->EndTask();
  if (results[0].is_skipped()) counters_->CountSkip(step.planned_task, execution_);
  unsettled_ = results;
}

bool SequentialProgram::RunChain() {
  SettleResults();
  FusedElementwise& chain = *steps_[cursor_].chain;
  const std::span steps = std::span(steps_).subspan(cursor_, chain.size());
  counters_->BeginTask(steps[0].planned_task);
  const bool ran = chain.Run(registers_, [&](size_t link, DType dtype, Dims shape) {
    return steps[link].task->BorrowResult(0, dtype, shape);
  });
  counters_->EndTask();
  if (!ran) return false;
  for (const Step& step : steps) {
    for (const Operand arg : step.args) {
      if (arg.last) registers_[arg.reg] = {};
    }
  }
  cursor_ += steps.size() - 1;
  return true;
}

void SequentialProgram::Settle(std::span<Value> results) const {
  for (Value& result : results) result = SettleResult(std::move(result), gpu_);
}

}  // namespace daglane::worker
