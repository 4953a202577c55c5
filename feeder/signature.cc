#include "feeder/signature.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/base/limits.h"
#include "core/base/own_actor.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/convert.h"
#include "core/value/error_value.h"
#include "core/value/memory_location.h"
#include "core/value/packed_list.h"
#include "core/value/proto_codec.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::client {
namespace {

template <class Item>
absl::StatusOr<size_t> Find(const std::vector<Item>& items, std::string_view name,
                            std::string_view subject, std::string_view what) {
  const auto found = std::ranges::find(items, name, &Item::name);
  if (found != items.end()) return found - items.begin();
  return BadArgument(subject, " has no ", what, " ", Quote(name), ".",
                     Suggest(name, items, std::mem_fn(&Item::name)));
}

}  // namespace

absl::Status Signature::Input::Conform(Value& value) const {
  if (!type.dtype && !type.shape) return absl::OkStatus();
  value = ExpandPackedLists(value);
  RETURN_IF_ERROR(ToStatus(value));
  if (type.dtype && (value.kind() == Value::Kind::kList || ValueType::Of(value).plain)) {
    absl::StatusOr<Tensor> tensor = TensorFromNumbers(value, type.dtype);
    if (!tensor.ok()) return Within("the input " + Quote(name), tensor.status());
    value = *std::move(tensor);
  }
  if (type.Admits(value)) return absl::OkStatus();
  return BadArgument("the input ", Quote(name), " must be a tensor ", type.ToString(),
                     ", but it is ", DescribeValue(value), ".");
}

Signature Signature::Of(const v1::Plan& plan) {
  const v1::GraphOptions& options = plan.options();
  const int max_requests = plan.has_steps() ? options.max_requests() : options.max_inflight();
  Signature signature{
      .subject = plan.name().empty() ? "the graph" : "graph " + Quote(plan.name()),
      .is_ordered = !plan.is_serving(),
      .streams = plan.has_steps(),
      .max_inflight = static_cast<size_t>(max_requests),
      .max_unfetched_bytes = static_cast<uint64_t>(options.max_unfetched_bytes()),
      .max_unread_bytes = static_cast<uint64_t>(options.max_unfetched_bytes() / max_requests),
      .long_wait =
          std::chrono::nanoseconds(static_cast<int64_t>(options.long_wait_seconds() * 1e9))};
  for (const int input : plan.inputs()) {
    signature.inputs.push_back({plan.values(input).name(), TypeFromProto(plan.values(input))});
  }
  absl::flat_hash_map<int, const v1::PlannedTask*> makers;
  for (const v1::PlannedTask& task : plan.tasks()) {
    for (const int result : task.results()) makers[result] = &task;
  }
  for (const int output : plan.outputs()) {
    const v1::PlannedTask& task = *makers.at(output);
    const v1::Placement& actor = plan.actors(task.actor());
    signature.outputs.push_back(
        {plan.values(output).name(), TaskSite{task.name(), actor.name(), actor.node()}.ToString()});
  }
  signature.outputs.resize(plan.has_steps() ? plan.steps().num_outputs()
                                            : NumDistinctOutputs(plan));
  return signature;
}

Signature Signature::OfActor(std::string_view name, std::string_view node) {
  return {.subject = "actor " + Quote(name),
          .inputs = {{"method"}, {"keywords"}},
          .is_actor = true,
          .is_own_actor = IsOwnActor(name),
          .outputs = {{"result", " on node " + Printable(node)}},
          .is_ordered = false,
          .max_inflight = kMaxInflight,
          .max_unfetched_bytes = std::numeric_limits<uint64_t>::max(),
          .long_wait = kDefaultLongWait};
}

absl::StatusOr<size_t> Signature::FindInput(std::string_view input) const {
  return Find(inputs, input, subject, "input");
}

absl::StatusOr<size_t> Signature::FindOutput(std::string_view output) const {
  return Find(outputs, output, subject, "output");
}

absl::StatusOr<std::vector<Value>> Signature::Arrange(std::span<const Value::Entry> named) const {
  std::vector<Value> values(inputs.size());
  std::vector<bool> given(inputs.size());
  for (const auto& [name, value] : named) {
    ASSIGN_OR_RETURN(const size_t index, FindInput(name));
    if (given[index]) return BadArgument("the input ", Quote(name), " is given twice.");
    given[index] = true;
    values[index] = value;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!given[i])
      return BadArgument("the input ", Quote(inputs[i].name), " of ", subject, " is missing.");
  }
  return values;
}

absl::Status Signature::Conform(std::span<Value> values) const {
  if (values.size() != inputs.size() && !(is_actor && values.size() > inputs.size())) [[unlikely]] {
    return BadArgument(subject, " takes ", Count(inputs.size(), "input"), ", not ", values.size(),
                       ".");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (AnyTensor(values[i], IsOnGpu)) [[unlikely]] {
      return BadArgument("the input ", Quote(inputs[i].name),
                         " has a tensor on the GPU. Use Context::CopyToCpu first.");
    }
    const ValueType& type = inputs[i].type;
    if ((type.dtype || type.shape) && !type.Admits(values[i]))
      RETURN_IF_ERROR(inputs[i].Conform(values[i]));
  }
  for (const Value& arg : values.subspan(inputs.size())) {
    if (AnyTensor(arg, IsOnGpu)) [[unlikely]] {
      return BadArgument("an argument has a tensor on the GPU. Use Context::CopyToCpu first.");
    }
  }
  return absl::OkStatus();
}

int NumDistinctOutputs(const v1::Plan& plan) {
  return plan.outputs_size() - plan.copied_outputs_size();
}

Value InputFailure(std::string_view input, ErrorCode code, const absl::Status& cause) {
  return PackError({code, absl::StrCat("the input ", Quote(input), " failed: ", cause.message())});
}

}  // namespace daglane::client
