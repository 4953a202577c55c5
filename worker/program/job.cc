#include "worker/program/job.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/definition.h"
#include "core/value/packed_list.h"
#include "core/value/skipped_value.h"

namespace daglane::worker {
namespace {

Value RowOf(const Value& tensor, size_t row) {
  const daglane_value& raw = tensor.raw();
  const std::span<const int64_t> shape(raw.shape, raw.rank);
  const std::byte* start = static_cast<const std::byte*>(raw.data) + (row * (raw.word / shape[0]));
  Tensor view = Tensor::View(start, static_cast<DType>(raw.dtype), shape.subspan(1), {}, tensor);
  view.mutable_raw()->residence = raw.residence;
  const bool is_scalar = raw.rank == 1 && PythonTypeOf(tensor) == PythonType::kPlain;
  return WithPythonType(std::move(view),
                        is_scalar ? PythonType::kNumpyScalar : PythonTypeOf(tensor));
}

}  // namespace

void Job::Begin(std::shared_ptr<Task> task, int64_t execution) {
  task_ = std::move(task);
  execution_ = execution;
  results_.clear();
}

void Job::Add(std::span<Value> operands, std::shared_ptr<Request> request) {
  std::ranges::move(operands, std::back_inserter(args_));
  request_pointers_.push_back(request.get());
  requests_.push_back(std::move(request));
}

Task::Invocation Job::Prepare() {
  const size_t count = task_->num_operands();
  // Each list takes the place of the first execution's operand, which it holds by then.
  for (size_t operand = 0; is_batch() && operand < count; ++operand) {
    if (task_->is_constant(operand)) continue;
    args_[operand] = Value::Container(Value::Kind::kList, size(), [&](size_t position) {
      return std::move(args_[(position * count) + operand]);
    });
  }
  args_.resize(count);
  return {execution_, args_, request_pointers_.data(),
          static_cast<uint32_t>(is_batch() ? size() : 0)};
}

void Job::Finish(Value returned) {
  args_.clear();
  const size_t count = task_->num_results();
  results_.resize(size() * count);
  if (!is_batch()) {
    task_->Finish(std::move(returned), results_);
  } else {
    // Several results come as a list with a batch for each.
    const bool is_split =
        count > 1 && returned.kind() == Value::Kind::kList && returned.size() == count;
    std::vector<Value> wholes(is_split ? count : 1);
    for (size_t i = 0; i < wholes.size(); ++i)
      wholes[i] = CatchErrors([&] { return CheckBatch(is_split ? returned[i] : returned); });
    if (count > 1 && !is_split && !IsPassedOn(returned)) {
      wholes[0] = TaskFailure(
          task_->site(),
          BadArgument("num_returns is ", count, ", so it must return ", count, " batches"));
    }
    for (size_t position = 0; position < size(); ++position) {
      auto item = [&](size_t i) { return ItemOf(wholes[i], position); };
      task_->Finish(CatchErrors([&] {
                      return is_split ? Value::Container(Value::Kind::kList, count, item) : item(0);
                    }),
                    ResultsOf(position));
    }
  }
  requests_.clear();
  request_pointers_.clear();
}

Value Job::CheckBatch(Value whole) const {
  if (IsPackedList(whole)) whole = ExpandPackedLists(whole);
  if (IsPassedOn(whole)) return whole;
  const daglane_value& raw = whole.raw();
  const bool is_list = whole.kind() == Value::Kind::kList && !IsPickled(whole);
  if (is_list && whole.size() == size()) return whole;
  if (whole.is_tensor() && raw.rank != 0 && std::cmp_equal(raw.shape[0], size())) {
    const Tensor tensor = whole.AsTensor();
    return tensor.contiguous() ? whole : WithPythonType(tensor.Clone(), PythonTypeOf(whole));
  }
  return TaskFailure(task_->site(),
                     BadArgument("it was given a batch of ", size(), ", but it returned ",
                                 is_list ? Count(whole.size(), "item") : DescribeValue(whole)));
}

Value Job::ItemOf(const Value& whole, size_t position) const {
  if (IsPassedOn(whole)) return whole;
  if (whole.is_tensor()) return RowOf(whole, position);
  const Value& item = whole[position];
  return IsError(item) ? TaskFailure(task_->site(), UnpackError(item)) : item;
}

}  // namespace daglane::worker
