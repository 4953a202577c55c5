#include "worker/program/program.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/ticketed_value.h"
#include "core/value/wire_codec.h"
#include "transport/gpu_staging.h"
#include "worker/program/program_builder.h"

namespace daglane::worker {

absl::StatusOr<std::unique_ptr<Program>> Program::Create(internal::Install install,
                                                         std::vector<UniqueFd> fds,
                                                         WorkerContext& context) {
  std::unique_ptr<Program> program(new Program(std::move(install), context));
  ASSIGN_OR_RETURN(program->gpu_, context.gpu.Open());
  EndpointContext endpoint_context{.gpu = program->gpu_};
  if (!program->install_.ranks().empty()) {
    ASSIGN_OR_RETURN(program->communicators_,
                     Communicators::Create(program->install_, context, endpoint_context));
  }
  ASSIGN_OR_RETURN(program->endpoints_,
                   OpenEndpoints(program->install_.wiring(), std::move(fds), endpoint_context));
  if (program->communicators_ != nullptr)
    program->communicators_->Connect(program->install_, program->endpoints_);
  RETURN_IF_ERROR(Builder(*program).Build());
  program->counters_ = std::make_unique<ProgramCounters>(*program->endpoints_.recorder,
                                                         context.status, program->deployment());
  if (program->steps_.empty()) {
    program->wait_ = Wait::kIntroduction;
    return program;
  }
  program->counters_->Stop(program->steps_[0].probe.position);
  program->progress_ = {
      .graph = program->install_.graph(),
      .has_work = [self = program.get()] { return self->HasWork(ExecutionOrder::Yield::kNever); },
      .has_ranks = program->communicators_ != nullptr};
  context.execution_order.Enter(program->deployment(), program->progress_);
  return program;
}

Program::~Program() {
  context_.execution_order.Leave(deployment());
  if (communicators_ != nullptr) communicators_->Abort();
}

absl::Status Program::Introduce(const internal::Introduce& introduction) {
  if (communicators_ != nullptr) communicators_->Introduce(introduction);
  return Within(Quote(install_.actor()) + " cannot connect a channel", endpoints_.Connect());
}

void Program::Advance() {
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
  counters_->FinishExecution(steps_[0].probe.position);
  progress_.finished = execution_;
  if (has_ticket_) [[unlikely]] {
    ForgetTicket();
  }
}

void Program::JoinInTurn() {
  if (!Runnable()) return;
  if (wait_ == Wait::kStep) {
    if (Value signal = steps_[0].reader->Read(); HasTicket(signal)) AcceptTicket(signal);
  }
  if (wait_ != Wait::kIntroduction && !IsMyTurn()) return;
  ForgetTicket();
  communicators_->Join();
  progress_.has_joined = true;
}

uint64_t Program::AcceptTicket(Value& value) {
  Ticket ticket = Ticket::Parse(TakeTicket(value).AsBytes()).value_or(Ticket{.number = 1});
  if (std::exchange(has_ticket_, true)) return ticket.number;
  for (const Precedent& each : std::exchange(ticket.precedents, {})) {
    const bool is_mine = each.actor == install_.position();
    // Each rank has its ticket from the start signal.
    if (each.rule == Precedent::Rule::kAfterRanks) {
      if (progress_.has_ranks) precedents_.push_back(each);
      continue;
    }
    if (is_mine || each.actor == Precedent::kEveryActor) precedents_.push_back(each);
    if (!is_mine) ticket.precedents.push_back(each);
  }
  if (!ticket.precedents.empty()) ticket_to_forward_ = ticket.ToValue();
  return ticket.number;
}

bool Program::IsMyTurn() {
  const bool is_allowed =
      context_.execution_order.Allows(precedents_, ExecutionOrder::Yield::kToOlderWork);
  wait_ = is_allowed ? Wait::kStep : Wait::kTurn;
  return is_allowed;
}

void Program::ForgetTicket() {
  has_ticket_ = false;
  precedents_.clear();
  ticket_to_forward_ = {};
}

inline bool Program::Take(const Step& step) {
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
    if (step.chain == nullptr || IsOverdue() || !RunChain()) Run(step);
  } else {
    if (!CanSend(step)) return false;
    Send(step);
  }
  return true;
}

Value Program::SkippedError(const Step& step) const {
  const TaskSite site = SiteOf(step.planned_task);
  const bool cancelled =
      endpoints_.recorder->shared_counters().DeadlineOf(execution_) == SharedCounters::kCancelled;
  return PackError(
      {.code = cancelled ? ErrorCode::kCancelled : ErrorCode::kDeadlinePassed,
       .message = absl::StrCat(site.ToString(), " was skipped, as its execution ",
                               cancelled ? "was cancelled." : "had passed its deadline."),
       .task = std::string(site.task),
       .actor = std::string(site.actor),
       .node = std::string(site.node)});
}

// A rank that comes too late brings that as its failure, so all ranks skip the task or none does.
bool Program::ArriveAtGroup(const Step& step) {
  const auto failed =
      std::ranges::find_if(step.args, [&](Operand arg) { return IsError(registers_[arg.reg]); });
  step.task->group()->Arrive(failed != step.args.end() ? registers_[failed->reg]
                             : IsOverdue()             ? SkippedError(step)
                                                       : Value());
  return step.task->group()->AllArrived();
}

void Program::Run(const Step& step) {
  SettleResults();
  for (size_t i = 0; i < step.args.size(); ++i) args_[i] = Fetch(step.args[i]);
  const std::span args = std::span(args_).first(step.args.size());
  const std::span results = std::span(registers_).subspan(step.value.reg, step.num_results);
  if (IsOverdue() && step.task->group() == nullptr && std::ranges::none_of(args, IsError))
      [[unlikely]] {
    std::ranges::fill(args, Value());
    std::ranges::fill(results, SkippedError(step));
    return;
  }
  counters_->BeginTask(step.planned_task);
  step.task->Run(execution_, args, results);
  if (gpu_ != nullptr && IsError(results[0])) context_.gpu_monitor->CheckAfter(results[0]);
  counters_->EndTask();
  unsettled_ = results;
}

bool Program::RunChain() {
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

void Program::Send(const Step& step) {
  step.probe.CountWrite(registers_[step.value.reg]);
  const absl::Status sent =
      ticket_to_forward_.is_null()
          ? step.writer->Write(Fetch(step.value))
          : WriteTicketed(*step.writer, Fetch(step.value), ticket_to_forward_);
  if (!sent.ok()) [[unlikely]] {
    const Value failure = TaskFailure(SiteOf(step.planned_task), sent);
    if (gpu_ != nullptr) context_.gpu_monitor->CheckAfter(failure);
    WriteError(*step.writer, failure, ticket_to_forward_);
  }
}

void Program::Settle(std::span<Value> results) const {
  for (Value& result : results) {
    if (result.kind() < Value::Kind::kTensor) continue;
    result = CatchErrors([&] {
      Value settled = daglane::Settle(std::move(result));
      return gpu_ != nullptr ? ValueOrError(SettleOnGpu(*gpu_, std::move(settled))) : settled;
    });
  }
}

}  // namespace daglane::worker
