#include "worker/program/task.h"

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/packed_list.h"
#include "core/value/proto_codec.h"
#include "transport/gpu_staging.h"
#include "worker/ops/ops.h"
#include "worker/program/fold.h"

namespace daglane::worker {

absl::StatusOr<Task> Task::Create(const v1::PlannedTask& planned,
                                  const google::protobuf::Map<int, v1::PlannedValue>& values,
                                  const TaskSite& site, Actor& actor, GpuBackend* gpu,
                                  const CollectiveContext& collectives) {
  Task task;
  task.site_ = site;
  task.gpu_ = gpu;
  task.takes_packed_lists_ = !planned.has_op() && actor.TakesPackedLists();
  if (gpu != nullptr) task.gpu_for_calls_ = {gpu->stream(), gpu->ordinal(), BorrowOnGpu, Copy};
  task.keywords_.assign(planned.keywords().begin(), planned.keywords().end());
  for (const int index : planned.results()) {
    const v1::PlannedValue& value = values.at(index);
    Result& result = task.results_.emplace_back(Result{TransportHintCheck(value.hint())});
    if ((planned.has_method() || planned.has_fold()) &&
        (value.has_shape() || value.dtype() != v1::DTYPE_UNSPECIFIED))
      result.type = TypeFromProto(value);
  }
  task.collectives_ = collectives;
  if (collectives.group != nullptr)
    task.group_for_calls_ = {collectives.group->peer_channels().rank(),
                             collectives.group->peer_channels().size(), RunCollective};
  ASSIGN_OR_RETURN(task.method_, task.FindMethod(planned, actor, gpu));
  return task;
}

absl::StatusOr<Method> Task::FindMethod(const v1::PlannedTask& planned, Actor& actor,
                                        GpuBackend* gpu) const {
  if (!planned.has_op())
    return actor.FindMethod(planned.method(), planned.args_size() - keywords_.size(), keywords_);
  if (planned.has_cut()) return SliceOp(Cut::From(planned.cut()), gpu);
  if (planned.has_fold()) return MakeFold(planned, actor, gpu);
  if (const std::optional<CollectiveOp> op = FindCollective(planned.op()))
    return collectives_.AsMethod(*op, planned.attrs());
  return BuiltInOp(planned.op(), planned.has_dim() ? std::optional(planned.dim()) : std::nullopt,
                   gpu);
}

absl::Status Task::Result::Check(const Value& value) {
  if (type && !type->Admits(value)) [[unlikely]] {
    return BadArgument("it is declared to return a tensor ", type->ToString(), ", but it returned ",
                       DescribeValue(value));
  }
  return hint_check.Check(value);
}

void Task::Run(int64_t execution, std::span<Value> args, std::span<Value> results) {
  Value returned = Invoke(execution, args);
  for (Value& arg : args) arg = {};
  if (results.size() == 1) {
    results[0] = std::move(returned);
  } else {
    Split(std::move(returned), results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (IsError(results[i])) continue;
    if (const absl::Status kept = results_[i].Check(results[i]); !kept.ok()) [[unlikely]] {
      results[i] = TaskFailure(site_, kept);
    }
  }
}

Value Task::Invoke(int64_t execution, std::span<Value> args) {
  if (group() != nullptr) {
    if (Value failure = group()->Enter(); IsError(failure)) return failure;
  }
  for (Value& arg : args) {
    if (!takes_packed_lists_ && HasPackedList(arg)) [[unlikely]] {
      arg = ExpandPackedLists(arg);
    }
    if (IsError(arg)) [[unlikely]] {
      if (group() != nullptr) group()->Leave(arg);
      return std::move(arg);
    }
  }
  const daglane_call call{.args = reinterpret_cast<daglane_value*>(args.data()),
                          .num_positional = static_cast<uint32_t>(args.size() - keywords_.size()),
                          .num_keywords = static_cast<uint32_t>(keywords_.size()),
                          .keywords = reinterpret_cast<const daglane_value*>(keywords_.data()),
                          .execution = execution,
                          .borrow = &Task::Borrow,
                          .worker = this,
                          .num_results = static_cast<uint32_t>(results_.size()),
                          .gpu = gpu_ != nullptr ? &gpu_for_calls_ : nullptr,
                          .group = group() != nullptr ? &group_for_calls_ : nullptr};
  Value returned = method_(call);
  if (group() != nullptr) group()->Leave(returned);
  if (IsError(returned)) [[unlikely]] {
    return TaskFailure(site_, UnpackError(returned));
  }
  return returned;
}

void Task::Split(Value returned, std::span<Value> results) const {
  const bool is_list = returned.kind() == Value::Kind::kList;
  if (is_list && returned.size() == results.size()) {
    std::ranges::copy(returned.AsList(), results.begin());
    return;
  }
  if (!IsError(returned)) {
    returned = TaskFailure(
        site_, BadArgument("num_returns is ", results.size(), ", but it returned ",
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
