#include "worker/program/task.h"

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/packed_list.h"
#include "core/value/proto_codec.h"
#include "core/value/skipped_value.h"
#include "transport/gpu_staging.h"
#include "worker/control/process_groups.h"
#include "worker/ops/ops.h"
#include "worker/program/fold.h"

namespace daglane::worker {
namespace {

// The compiler does not know what a class declares if the graph itself starts the actor.
absl::StatusOr<MethodTraits> TraitsOfTask(const v1::PlannedTask& planned, Actor& actor) {
  MethodTraits traits = planned.has_op() ? MethodTraits() : actor.TraitsOf(planned.method());
  v1::MethodDef& settings = traits.settings;
  if (settings.generator() != planned.generator()) {
    return BadArgument(planned.generator()
                           ? "the task says 'generator', but the method is not a Python generator."
                           : "the method is a generator, which needs a task that says so, or a "
                             "call from Python that is iterated.");
  }
  if (planned.batch() != 0) {
    settings.set_batch(planned.batch());
    settings.set_max_wait_seconds(planned.max_wait_seconds());
  }
  if (planned.latest()) settings.set_latest(true);
  if (settings.latest() && settings.batch() != 0)
    return BadArgument("it cannot both take batches and take only the latest execution.");
  return traits;
}

Value FirstNotSkipped(const daglane_call& call) {
  const std::span args(reinterpret_cast<Value*>(call.args), call.num_positional);
  return std::move(*std::ranges::find_if_not(args, &Value::is_skipped));
}

}  // namespace

absl::StatusOr<Task> Task::Create(const v1::PlannedTask& planned,
                                  const google::protobuf::Map<int, v1::PlannedValue>& values,
                                  const TaskSite& site, Actor& actor, GpuBackend* gpu,
                                  const TaskOptions& options) {
  Task task;
  task.deployment_ = options.deployment;
  task.name_ = site.task;
  task.actor_ = site.actor;
  task.node_ = site.node;
  task.has_condition_ = planned.control() == v1::PlannedTask::CONTROL_CONDITION;
  task.coalesces_ = planned.op() == "coalesce";
  for (const int arg : planned.args()) {
    const auto value = values.find(arg);
    task.is_constant_.push_back(value != values.end() &&
                                value->second.origin() == v1::PlannedValue::ORIGIN_CONSTANT);
  }
  if (planned.control() != v1::PlannedTask::CONTROL_NONE) task.is_constant_.pop_back();
  ASSIGN_OR_RETURN(task.traits_, TraitsOfTask(planned, actor));
  task.gpu_ = gpu;
  task.takes_packed_lists_ =
      planned.has_op() ? task.coalesces_ || planned.op() == "ready" : actor.TakesPackedLists();
  if (gpu != nullptr) task.gpu_for_calls_ = {gpu->stream(), gpu->ordinal(), BorrowOnGpu, Copy};
  task.keywords_.assign(planned.keywords().begin(), planned.keywords().end());
  for (const int index : planned.results()) {
    const v1::PlannedValue& value = values.at(index);
    Result& result = task.results_.emplace_back(Result{TransportHintCheck(value.hint())});
    if ((planned.has_method() || planned.has_fold()) &&
        (value.has_shape() || value.dtype() != v1::DTYPE_UNSPECIFIED))
      result.type = TypeFromProto(value);
  }
  task.collectives_ = options.collectives;
  if (group::Group* group = task.group())
    task.group_for_calls_ = {group->peer_channels().rank(), group->peer_channels().size(),
                             RunCollective};
  ASSIGN_OR_RETURN(task.method_, task.FindMethod(planned, actor, gpu, options));
  return task;
}

absl::StatusOr<Method> Task::FindMethod(const v1::PlannedTask& planned, Actor& actor,
                                        GpuBackend* gpu, const TaskOptions& options) const {
  if (!planned.has_op())
    return actor.FindMethod(planned.method(), num_operands() - keywords_.size(), keywords_);
  if (coalesces_) return FirstNotSkipped;
  // See scheduler/passes/plan_serving.cc. Only a DataflowProgram has these, and it sets the choice.
  if (planned.op() == "ready" || planned.op() == "choose")
    return [](const daglane_call& /*call*/) { return Value(); };
  if (planned.has_cut()) return SliceOp(Cut::From(planned.cut()), gpu);
  if (planned.has_fold()) return MakeFold(planned, actor, gpu);
  if (const std::optional<CollectiveOp> op = FindCollective(planned.op()))
    return collectives_.AsMethod(*op, planned.attrs());
  OpSettings settings{.has_packed_weight = options.has_packed_weight};
  if (planned.has_dim()) settings.dim = planned.dim();
  if (planned.has_attrs()) settings.result_dtype = static_cast<DType>(planned.attrs().int_value());
  return BuiltInOp(planned.op(), settings, gpu);
}

absl::Status Task::Result::Check(const Value& value) {
  if (type && !type->Admits(value)) [[unlikely]] {
    return BadArgument("it is declared to return a tensor ", type->ToString(), ", but it returned ",
                       DescribeValue(value));
  }
  return hint_check.Check(value);
}

Value Task::Preempt(std::span<const Value> args) const {
  const std::span<const Value> operands = args.first(num_operands());
  Value outcome;
  for (const Value& arg : operands) {
    if (!coalesces_ || IsExhausted(arg)) outcome = Prevailing(outcome, arg);
  }
  if (coalesces_) {
    const auto first = std::ranges::find_if_not(operands, &Value::is_skipped);
    outcome = Prevailing(outcome, first != operands.end() ? *first : operands[0]);
  }
  if (args.size() == operands.size()) return outcome;
  outcome = Prevailing(outcome, args.back());
  return IsPassedOn(outcome) || !has_condition_ ? outcome : CheckCondition(args.back());
}

Value Task::CheckCondition(const Value& condition) const {
  const bool must_copy = IsOnGpu(condition) && condition.raw().word == 1;
  Value on_host = must_copy ? ValueOrError(CopyToHost(*gpu_, condition.AsTensor())) : condition;
  if (IsError(on_host)) return on_host;
  if (const std::optional<bool> truth = TruthOf(on_host))
    return *truth ? Value() : Value::Skipped();
  return TaskFailure(site(), BadArgument("its condition must be true or false, but it is ",
                                         DescribeValue(condition)));
}

// Each move of a Value between these functions would stall on the stores that made it.
[[gnu::flatten]] void Task::Run(int64_t execution, daglane_request* request, std::span<Value> args,
                                std::span<Value> results) {
  const Invocation invocation{execution, args.first(num_operands()), &request};
  const bool may_not_run =
      group() != nullptr || has_condition_ || std::ranges::any_of(args, IsPassedOn);
  Value returned = may_not_run ? InvokeUnlessPreempted(invocation, args) : Invoke(invocation);
  for (Value& arg : args) arg = {};
  Finish(std::move(returned), results);
}

[[gnu::noinline]] Value Task::InvokeUnlessPreempted(const Invocation& invocation,
                                                    std::span<const Value> args) {
  Value outcome = group() != nullptr ? group()->Enter() : Preempt(args);
  return IsPassedOn(outcome) ? std::move(outcome) : Invoke(invocation);
}

void Task::Finish(Value&& returned, std::span<Value> results) {
  if (results.size() == 1) {
    results[0] = std::move(returned);
  } else {
    Split(std::move(returned), results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (IsPassedOn(results[i])) continue;
    if (const absl::Status kept = results_[i].Check(results[i]); !kept.ok()) [[unlikely]] {
      results[i] = TaskFailure(site(), kept);
    }
  }
}

Value Task::Invoke(const Invocation& invocation) {
  std::shared_ptr<DeferredResult> deferred;
  Value returned = Call(invocation, deferred);
  if (deferred != nullptr && !IsError(returned)) [[unlikely]] {
    returned = deferred->Await();
  }
  if (group() != nullptr) group()->Leave(returned);
  if (IsError(returned)) [[unlikely]] {
    returned = Attribute(std::move(returned), invocation.execution);
  }
  return returned;
}

void Task::InvokeConcurrently(const Invocation& invocation, OnReturn on_return) {
  std::shared_ptr<DeferredResult> deferred;
  Value returned = Call(invocation, deferred);
  if (deferred == nullptr || IsError(returned))
    return on_return(Attribute(SettleResult(std::move(returned), gpu_), invocation.execution));
  deferred->Then([this, execution = invocation.execution, on_return = std::move(on_return)](
                     Value result) mutable { on_return(Attribute(std::move(result), execution)); });
}

Value Task::Attribute(Value returned, int64_t execution) const {
  if (!IsError(returned)) return returned;
  ProcessGroups::OfThisProcess().NoteRaise(group::ExecutionIdOf(deployment_, execution), name_,
                                           returned);
  return TaskFailure(site(), UnpackError(returned));
}

Value Task::Call(const Invocation& invocation, std::shared_ptr<DeferredResult>& deferred) {
  const std::span<Value> args = invocation.args;
  if (deployment_ == 0) ProcessGroups::NoteCall(name_);
  for (Value& arg : args) {
    if (takes_packed_lists_ || !HasPackedList(arg)) continue;
    arg = ExpandPackedLists(arg);
    if (IsError(arg)) return std::move(arg);
  }
  const CallFrame call{{.args = reinterpret_cast<daglane_value*>(args.data()),
                        .num_positional = static_cast<uint32_t>(args.size() - keywords_.size()),
                        .num_keywords = static_cast<uint32_t>(keywords_.size()),
                        .keywords = reinterpret_cast<const daglane_value*>(keywords_.data()),
                        .execution = invocation.execution,
                        .borrow = &Task::Borrow,
                        .worker = this,
                        .num_results = static_cast<uint32_t>(results_.size()),
                        .gpu = gpu_ != nullptr ? &gpu_for_calls_ : nullptr,
                        .group = group() != nullptr ? &group_for_calls_ : nullptr,
                        .batch_size = invocation.batch_size,
                        .requests = invocation.requests,
                        .defer = &Task::Defer},
                       deferred};
  return method_(call);
}

daglane_promise* Task::Defer(const daglane_call* call) {
  std::shared_ptr<DeferredResult>& deferred = static_cast<const CallFrame*>(call)->deferred;
  deferred = DeferredResult::Create(static_cast<Task*>(call->worker)->gpu_);
  return deferred.get();
}

void Task::Split(Value returned, std::span<Value> results) const {
  const bool is_list = returned.kind() == Value::Kind::kList;
  if (is_list && returned.size() == results.size()) {
    std::ranges::copy(returned.AsList(), results.begin());
    return;
  }
  if (!IsPassedOn(returned)) {
    returned = TaskFailure(
        site(), BadArgument("num_returns is ", results.size(), ", but it returned ",
                            is_list ? Count(returned.size(), "value") : DescribeValue(returned)));
  }
  std::ranges::fill(results, returned);
}

std::span<ChannelWriter* const> Task::LendersOf(uint32_t result) const {
  if (result >= results_.size()) return {};
  return results_[result].lenders;
}

Value Task::BorrowResult(uint32_t result, DType dtype, Dims shape) const {
  const auto lenders = LendersOf(result);
  return BorrowOrAllocate(lenders.empty() ? nullptr : lenders.back(), dtype, shape);
}

Value Task::BorrowIfOnlySent(uint32_t result, DType dtype, Dims shape) const {
  const Result& planned = results_[result];
  const bool is_only_sent = planned.num_uses == 1 && planned.lenders.size() == 1;
  return is_only_sent ? planned.lenders[0]->Borrow(dtype, shape) : Value();
}

daglane_value Task::Borrow(const daglane_call* call, uint32_t result, uint8_t dtype,
                           const int64_t* shape, uint64_t rank) {
  return static_cast<Task*>(call->worker)
      ->BorrowResult(result, static_cast<DType>(dtype), std::span(shape, rank))
      .Detach();
}

daglane_value Task::BorrowOnGpu(const daglane_call* call, uint32_t result, uint8_t dtype,
                                const int64_t* shape, uint64_t rank) {
  const Task& task = *static_cast<Task*>(call->worker);
  const auto type = static_cast<DType>(dtype);
  const Dims dims = std::span(shape, rank);
  auto borrow = [&]() -> Value {
    // This throws, and says why.
    if (!TensorBytes(type, dims)) return Tensor::Empty(type, dims);
    for (ChannelWriter* lender : std::views::reverse(task.LendersOf(result))) {
      if (Value lent = lender->BorrowOnGpu(type, dims); !lent.is_null()) return lent;
    }
    return ValueOrError(task.gpu_->Allocate(type, dims));
  };
  return CatchErrors(borrow).Detach();
}

daglane_value Task::Copy(const daglane_call* call, const daglane_value* tensor, uint32_t to_gpu) {
  Gpu& gpu = *static_cast<Task*>(call->worker)->gpu_;
  auto copy = [&] {
    const Tensor from = reinterpret_cast<const Value*>(tensor)->AsTensor();
    return ValueOrError(to_gpu != 0 ? CopyToGpu(gpu, from) : CopyToHost(gpu, from));
  };
  return CatchErrors(copy).Detach();
}

daglane_value Task::RunCollective(const daglane_call* call, const char* op,
                                  const daglane_value* attrs, const daglane_value* in,
                                  const daglane_value* out) {
  auto value = [](const daglane_value* raw) -> const Value& {
    return *reinterpret_cast<const Value*>(raw);
  };
  return static_cast<Task*>(call->worker)
      ->collectives_.RunOut(op, value(attrs), value(in), value(out))
      .Detach();
}

}  // namespace daglane::worker
