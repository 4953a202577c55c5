#include "daemon/api/execute_request.h"

#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "daemon/api/server_call.h"

namespace daglane::daemon {
namespace {

// Copying more than this into a response is left to one of gRPC's threads.
constexpr uint64_t kLargestInlineCopy = 256 << 10;

absl::StatusOr<std::vector<Value>> ReadInputs(const client::Signature& signature,
                                              const v1::ExecuteRequest& request,
                                              const Value& attachment) {
  std::vector<Value::Entry> named;
  for (const auto& [name, proto] : request.inputs()) {
    absl::StatusOr<Value> value = FromProto(proto, attachment);
    if (!value.ok()) return Within("the input " + Quote(name), value.status());
    named.emplace_back(name, *std::move(value));
  }
  ASSIGN_OR_RETURN(std::vector<Value> inputs, signature.Arrange(named));
  RETURN_IF_ERROR(signature.Conform(inputs));
  return inputs;
}

// A client numbers its calls, and sends a fence without a number. See
// transport/stream/call_header.h.
bool IsFence(const v1::ExecuteRequest& request) {
  return request.has_call() && request.id() == 0 && !request.ticket().empty();
}

// The inputs of an actor's feeder; see feeder/call_backend.h.
absl::StatusOr<std::vector<Value>> ReadCall(const v1::ExecuteRequest& request,
                                            const Value& attachment) {
  const v1::Call& call = request.call();
  std::vector<Value> parts = {IsFence(request) ? Value() : Value(call.method()), {}};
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
                               absl::AnyInvocable<void(Answer)> on_answer)
    : request_(std::move(request)),
      attachment_(std::move(attachment)),
      id_(request_.id()),
      as_numbers_(request_.as_numbers()),
      is_streamed_(is_streamed),
      on_answer_(std::move(on_answer)) {}

absl::Status PendingRequest::Admit(RequestGate& gate) {
  if (!(request_.deadline_seconds() >= 0))
    return BadArgument("deadline_seconds cannot be negative.");
  if (request_.has_deadline_seconds()) expiry_ = DeadlineIn(request_.deadline_seconds());
  if (!request_.ticket().empty()) {
    ASSIGN_OR_RETURN(ticket_, Ticket::Parse(request_.ticket()));
  }
  // A drain may be waiting for the executions that a fence frees.
  if (IsFence(request_)) return absl::OkStatus();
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

void PendingRequest::StartOn(const std::shared_ptr<ExecutionQueue>& queue) {
  const std::pair arrived = Forward();
  const v1::ExecuteRequest& request = arrived.first;
  absl::StatusOr<std::vector<Value>> inputs = Catching<std::vector<Value>>([&] {
    return request.has_call() ? ReadCall(request, arrived.second)
                              : ReadInputs(queue->signature(), request, arrived.second);
  });
  if (!inputs.ok()) return Refuse(ToErrorValue(inputs.status()));

  // The queue outlives its own callbacks.
  auto on_result = [self = shared_from_this(), &signature = queue->signature(),
                    method = request.call().method()](ExecutionQueue::Result result) {
    if (IsError(result.refusal)) return self->Refuse(result.refusal);
    std::vector<Output> outputs;
    outputs.reserve(result.outputs.size());
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      outputs.emplace_back(signature.is_actor ? method : signature.outputs[i].name,
                           std::move(result.outputs[i]));
    }
    self->Respond(std::move(outputs));
  };
  const ExecutionQueue::Handle handle =
      queue->Submit({*std::move(inputs), expiry_, on_result, std::move(ticket_)});
  // A call cannot be cancelled.
  if (request.has_call()) return;
  OnStop([queue, handle](Stop how) {
    how == Stop::kAlways ? queue->Cancel(handle) : queue->Withdraw(handle);
  });
}

std::pair<v1::ExecuteRequest, Value> PendingRequest::Forward() {
  if (expiry_ != kNever) {
    const std::chrono::duration<double> left = expiry_ - Clock::now();
    request_.set_deadline_seconds(std::max(left.count(), 0.0));
  }
  return {std::move(request_), std::move(attachment_)};
}

void PendingRequest::Respond(std::vector<Output> outputs) {
  uint64_t bytes = 0;
  for (const Output& output : outputs) bytes += EncodedSize(output.second);
  auto respond = [self = shared_from_this(), outputs = std::move(outputs)] {
    Answer answer;
    const ToProtoOptions options{self->is_streamed_ ? &answer.attachment : nullptr,
                                 self->as_numbers_};
    for (const auto& [name, value] : outputs) AddOutput(name, value, options, answer.response);
    self->Deliver(std::move(answer));
  };
  bytes <= kLargestInlineCopy ? respond() : RunOnRpcThread(std::move(respond));
}

void PendingRequest::OnStop(absl::AnyInvocable<void(Stop) const> stop) {
  const absl::MutexLock lock(mutex_);
  stop_ = std::move(stop);
  if (stop_requested_) stop_(*stop_requested_);
}

void PendingRequest::RequestStop(Stop how) {
  const absl::MutexLock lock(mutex_);
  stop_requested_ = how;
  if (stop_ != nullptr) stop_(how);
}

}  // namespace daglane::daemon
