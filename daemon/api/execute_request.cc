#include "daemon/api/execute_request.h"

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

absl::StatusOr<std::vector<Value>> ReadInputs(const client::Signature& signature,
                                              const v1::ExecuteRequest& request,
                                              const Value& attachment) {
  std::vector<Value::Entry> named;
  for (const auto& [name, proto] : request.inputs()) {
    absl::StatusOr<Value> value = FromProto(proto, attachment);
    if (!value.ok()) return Within("the input " + Quote(name), value.status());
    named.emplace_back(name, *std::move(value));
  }
  return signature.Arrange(named);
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

}  // namespace

PendingRequest PendingRequest::Prepare(RequestRouter& router, const v1::ExecuteRequest& request,
                                       const Value& attachment) {
  PendingRequest pending;
  pending.as_numbers_ = request.as_numbers();
  pending.id_ = request.id();
  pending.refusal_ =
      CatchErrors([&] { return ToErrorValue(pending.Read(router, request, attachment)); });
  return pending;
}

absl::Status PendingRequest::Read(RequestRouter& router, const v1::ExecuteRequest& request,
                                  const Value& attachment) {
  if (!(request.deadline_seconds() >= 0))
    return BadArgument("deadline_seconds cannot be negative.");
  if (request.has_deadline_seconds()) expiry_ = DeadlineIn(request.deadline_seconds());
  RETURN_IF_ERROR(router.registry().Begin(active_request_));
  if (request.has_call() && request.inputs().empty()) return ReadCall(router, request, attachment);
  if (!request.has_graph())
    return BadArgument("a request needs either `graph` and `inputs`, or `call`.");
  ASSIGN_OR_RETURN(FeederPtr feeder, router.FindGraph(request));
  ASSIGN_OR_RETURN(inputs_, ReadInputs(feeder->signature(), request, attachment));
  feeder_ = std::move(feeder);
  return absl::OkStatus();
}

absl::Status PendingRequest::ReadCall(RequestRouter& router, const v1::ExecuteRequest& request,
                                      const Value& attachment) {
  const v1::Call& call = request.call();
  ASSIGN_OR_RETURN(const auto actor, router.FindActor(request));
  internal::Command command;
  command.mutable_invoke()->set_method(call.method());
  std::vector<Value> args;
  for (const v1::Value& arg : call.args()) {
    ASSIGN_OR_RETURN(args.emplace_back(), FromProto(arg, attachment));
  }
  for (const v1::Value::Map::Entry& entry : call.kwargs().entries()) {
    if (std::ranges::count(command.invoke().keywords(), entry.key()) != 0) {
      return BadArgument("the keyword ", Quote(entry.key()), " is given twice.");
    }
    command.mutable_invoke()->add_keywords(entry.key());
    ASSIGN_OR_RETURN(args.emplace_back(), FromProto(entry.value(), attachment));
  }
  method_ = call.method();
  if (const auto* here = std::get_if<ActorPtr>(&actor)) {
    call_ = (*here)->worker()->Send(command, Value::List(args));
    return absl::OkStatus();
  }
  const auto& keywords = command.invoke().keywords();
  args.insert(args.begin(),
              {Value(method_), Value::List(std::vector<Value>(keywords.begin(), keywords.end()))});
  inputs_ = std::move(args);
  feeder_ = std::get<FeederPtr>(actor);
  return absl::OkStatus();
}

bool PendingRequest::Start(Deadline deadline) {
  if (feeder_ == nullptr) return true;
  refusal_ = CatchErrors([&] { return feeder_->Submit(inputs_, deadline, execution_, expiry_); });
  if (!execution_ && !IsError(refusal_)) return false;
  feeder_.reset();
  inputs_.clear();
  return true;
}

void PendingRequest::Start(const Cancelled& cancelled) {
  while (!cancelled()) {
    if (Start(Clock::now() + kCancelCheck)) return;
  }
  if (std::exchange(feeder_, nullptr) == nullptr) return;
  refusal_ = PackError({ErrorCode::kCancelled, "the execution was cancelled before it started."});
}

size_t PendingRequest::useful_overlap() const {
  const client::Feeder* feeder = execution_ ? &execution_->feeder() : feeder_.get();
  return feeder != nullptr ? feeder->signature().max_inflight : kMaxInflight;
}

bool PendingRequest::Wait(Deadline deadline) const {
  if (execution_) return execution_->Wait(client::kAllOutputs, deadline);
  return !call_.valid() || call_.wait_until(deadline) == std::future_status::ready;
}

bool PendingRequest::Wait(const Cancelled& cancelled) const {
  while (!Wait(Clock::now() + kCancelCheck)) {
    if (cancelled()) return false;
  }
  return true;
}

void PendingRequest::Respond(v1::ExecuteResponse& response, Attachment* attachment) const {
  const ToProtoOptions options{attachment, as_numbers_};
  if (call_.valid()) return AddOutput(method_, call_.get(), options, response);
  if (!execution_) return ErrorToProto(refusal_, response.mutable_error());
  if (!method_.empty()) return AddOutput(method_, execution_->Get(0), options, response);
  for (size_t i = 0; i < execution_->num_outputs(); ++i) {
    AddOutput(execution_->feeder().signature().outputs[i].name, execution_->Get(i), options,
              response);
  }
}

}  // namespace daglane::daemon
