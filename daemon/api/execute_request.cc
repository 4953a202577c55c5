#include "daemon/api/execute_request.h"

#include "core/value/error_value.h"
#include "core/value/packed_list.h"
#include "core/value/python_type_tag.h"
#include "core/value/wire_codec.h"
#include "daemon/api/server_call.h"
#include "daemon/base/last_printed.h"
#include "feeder/stream_item.h"

namespace daglane::daemon {
namespace {

// Copying more than this into a response is left to one of gRPC's threads.
constexpr uint64_t kLargestInlineCopy = 256 << 10;

bool HasPickle(const Value& value) {
  if (PythonTypeOf(value) == PythonType::kPickled) return true;
  const bool has_children = value.kind() == Value::Kind::kList || value.kind() == Value::Kind::kMap;
  return has_children && std::ranges::any_of(Value::Children(value.raw()), HasPickle);
}

void RemoveDetails(v1::Error& error) {
  error.clear_traceback();
  error.clear_pickled();
  error.set_message(error.message().substr(0, error.message().find(kLastPrinted)));
}

absl::StatusOr<std::vector<Value>> ReadInputs(const client::Signature& signature,
                                              const v1::ExecuteRequest& request,
                                              const Value& attachment) {
  std::vector<Value::Entry> named;
  for (const auto& [name, proto] : request.inputs()) {
    absl::StatusOr<Value> value = FromProto(proto, attachment);
    if (!value.ok()) return Within("the input " + Quote(name), value.status());
    if (request.execute_only() && HasPickle(*value))
      return BadArgument("the input ", Quote(name),
                         " holds a pickled object, which this token may not send. Send numbers, "
                         "strings, bytes, tensors, lists and dicts.");
    named.emplace_back(name, *std::move(value));
  }
  ASSIGN_OR_RETURN(std::vector<Value> inputs, signature.Arrange(named));
  RETURN_IF_ERROR(signature.Conform(inputs));
  return inputs;
}

// The inputs of an actor's feeder; see feeder/call_backend.h.
absl::StatusOr<std::vector<Value>> ReadCall(const v1::ExecuteRequest& request,
                                            const Value& attachment) {
  const v1::Call& call = request.call();
  std::vector<Value> parts = {request.fence() ? Value() : Value(call.method()), {}};
  for (const v1::Value& arg : call.args()) {
    ASSIGN_OR_RETURN(parts.emplace_back(), FromProto(arg, attachment));
  }
  std::vector<Value> keywords;
  for (const v1::Value::Map::Entry& entry : call.kwargs().entries()) {
    if (std::ranges::count(keywords, entry.key(), &Value::AsString) != 0)
      return BadArgument("the keyword ", Quote(entry.key()), " is given twice.");
    keywords.emplace_back(entry.key());
    ASSIGN_OR_RETURN(parts.emplace_back(), FromProto(entry.value(), attachment));
  }
  parts[1] = Value::List(keywords);
  return parts;
}

void AddOutput(std::string_view name, Value value, const ToProtoOptions& options,
               v1::ExecuteResponse& response) {
  v1::Output& output = *response.add_outputs();
  output.set_name(name);
  if (!IsError(value)) {
    value = CatchErrors([&] {
      return ToErrorValue(
          Within("the output " + Quote(name), ToProto(value, output.mutable_value(), options)));
    });
  }
  if (IsError(value)) ErrorToProto(value, output.mutable_error());
}

// Turns what Value and Tensor throw into a status.
template <class T>
absl::StatusOr<T> Catching(absl::FunctionRef<absl::StatusOr<T>()> body) {
  absl::StatusOr<T> result;
  RETURN_IF_ERROR(ToStatus(CatchErrors([&] {
    result = body();
    return Value();
  })));
  return result;
}

}  // namespace

PendingRequest::PendingRequest(v1::ExecuteRequest request, Value attachment, bool is_streamed,
                               uint64_t client, absl::AnyInvocable<void(Answer)> on_answer)
    : request_(std::move(request)),
      attachment_(std::move(attachment)),
      id_(request_.id()),
      as_numbers_(request_.as_numbers()),
      is_streamed_(is_streamed),
      has_attachments_(is_streamed && !request_.without_attachments()),
      is_unordered_(is_streamed && request_.unordered()),
      wants_steps_(is_unordered_ && request_.wants_steps()),
      is_execute_only_(request_.execute_only()),
      client_(client),
      on_answer_(std::move(on_answer)) {}

absl::Status PendingRequest::Admit(RequestGate& gate) {
  if (!(request_.deadline_seconds() >= 0))
    return BadArgument("deadline_seconds cannot be negative.");
  if (is_unordered_ && id_ == 0) return BadArgument("a request that is `unordered` needs an `id`.");
  if (request_.has_deadline_seconds()) expiry_ = DeadlineIn(request_.deadline_seconds());
  if (!request_.ticket().empty()) {
    ASSIGN_OR_RETURN(ticket_, Ticket::Parse(request_.ticket()));
  }
  // A drain may be waiting for the executions that a fence frees.
  if (request_.fence() && request_.has_call()) return absl::OkStatus();
  ASSIGN_OR_RETURN(pass_, gate.Enter());
  if (request_.has_graph() || (request_.has_call() && request_.inputs().empty()))
    return absl::OkStatus();
  return BadArgument("a request needs either `graph` and `inputs`, or `call`.");
}

void PendingRequest::Refuse(const Value& error) {
  Answer answer;
  ErrorToProto(error, answer.response.mutable_error());
  Deliver(std::move(answer));
}

void PendingRequest::Deliver(Answer answer) {
  if (is_unordered_) answer.response.set_id(id_);
  if (is_execute_only_) {
    // A traceback shows code, and that of a death shows the end of the actor's log.
    if (answer.response.has_error()) RemoveDetails(*answer.response.mutable_error());
    for (v1::Output& output : *answer.response.mutable_outputs()) {
      if (output.has_error()) RemoveDetails(*output.mutable_error());
    }
  }
  answer.response.is_step() ? on_answer_(std::move(answer))
                            : std::exchange(on_answer_, nullptr)(std::move(answer));
}

absl::Status NoPublishedGraph(std::string_view name) {
  return absl::NotFoundError("there is no published graph called " + Quote(name) + ".");
}

absl::Status CheckVersion(std::string_view graph, uint32_t current, uint32_t wanted) {
  if (wanted == 0 || wanted == current) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("graph ", Quote(graph), " is at version ", current, ", not ", wanted, "."));
}

absl::Status PendingRequest::CheckTarget(const ExecutionQueue& queue) const {
  if (is_execute_only_ && queue.version() == 0) return NoPublishedGraph(request_.graph());
  return CheckVersion(request_.graph(), queue.version(), request_.version());
}

void PendingRequest::StartOn(const std::shared_ptr<ExecutionQueue>& queue) {
  if (const absl::Status allowed = CheckTarget(*queue); !allowed.ok())
    return Refuse(ToErrorValue(allowed));
  version_ = queue->version();
  streams_ = queue->signature().streams;
  const std::pair arrived = Forward();
  const v1::ExecuteRequest& request = arrived.first;
  absl::StatusOr<std::vector<Value>> inputs = Catching<std::vector<Value>>([&] {
    return request.has_call() ? ReadCall(request, arrived.second)
                              : ReadInputs(queue->signature(), request, arrived.second);
  });
  if (!inputs.ok()) return Refuse(ToErrorValue(inputs.status()));

  // The queue outlives its own callbacks.
  const client::Signature& signature = queue->signature();
  auto respond = [self = shared_from_this(), &signature, method = request.call().method()](
                     std::vector<Value> values, bool is_step) {
    std::vector<Output> outputs;
    outputs.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      outputs.emplace_back(
          signature.is_actor ? method : signature.outputs[i].name,
          HasPackedList(values[i]) ? ExpandPackedLists(values[i]) : std::move(values[i]));
    }
    self->Respond(std::move(outputs), is_step);
  };
  auto on_result = [self = shared_from_this(), respond](ExecutionQueue::Result result) {
    IsError(result.refusal) ? self->Refuse(result.refusal)
                            : respond(std::move(result.outputs), /*is_step=*/false);
  };
  ExecutionQueue::Request queued{*std::move(inputs), expiry_,      on_result,
                                 std::move(ticket_), Clock::now(), client_};
  if (wants_steps_) {
    queued.on_item = [respond, &signature](const Value& item) {
      respond(client::OutputsOf(item, signature.outputs.size()), /*is_step=*/true);
    };
  }
  const ExecutionQueue::Handle handle = queue->Submit(std::move(queued));
  // A call cannot be cancelled.
  if (request.has_call()) return;
  SetControls({[queue, handle](Stop how) {
                 how == Stop::kAlways ? queue->Cancel(handle) : queue->Withdraw(handle);
               },
               [queue, handle](uint32_t steps) { queue->Grant(handle, steps); }});
}

std::pair<v1::ExecuteRequest, Value> PendingRequest::Forward() {
  if (expiry_ != kNever) request_.set_deadline_seconds(SecondsUntil(expiry_));
  return {std::move(request_), std::move(attachment_)};
}

void PendingRequest::Respond(std::vector<Output> outputs, bool is_step) {
  uint64_t bytes = 0;
  for (const Output& output : outputs) bytes += EncodedSize(output.second);
  auto respond = [self = shared_from_this(), outputs = std::move(outputs), is_step] {
    Answer answer;
    answer.response.set_is_step(is_step);
    answer.response.set_ends_steps(self->wants_steps_ && self->streams_ && !is_step);
    if (self->is_execute_only_) answer.response.set_version(self->version_);
    const ToProtoOptions options{self->has_attachments_ ? &answer.attachment : nullptr,
                                 self->as_numbers_};
    for (const auto& [name, value] : outputs) AddOutput(name, value, options, answer.response);
    self->Deliver(std::move(answer));
  };
  // Steps must stay in order.
  bytes <= kLargestInlineCopy || wants_steps_ ? respond() : RunOnRpcThread(std::move(respond));
}

void PendingRequest::SetControls(Controls controls) {
  const absl::MutexLock lock(mutex_);
  if (stop_requested_) controls.stop(*stop_requested_);
  if (steps_granted_ != 0) controls.grant(steps_granted_);
  controls_ = std::move(controls);
}

void PendingRequest::RequestStop(Stop how) {
  const absl::MutexLock lock(mutex_);
  controls_ ? controls_->stop(how) : void(stop_requested_ = how);
}

void PendingRequest::Grant(uint32_t steps) {
  const absl::MutexLock lock(mutex_);
  controls_ ? controls_->grant(steps) : void(steps_granted_ += steps);
}

}  // namespace daglane::daemon
