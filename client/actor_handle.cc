#include "client/actor_handle.h"

#include <vector>

#include "client/rpc/file_upload.h"
#include "core/base/replica_name.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/graph_file.h"
#include "core/graph_file/message_loader.h"
#include "core/value/error_value.h"

namespace daglane::client {

absl::StatusOr<std::unique_ptr<ActorHandle>> ActorHandle::Create(std::shared_ptr<Session> session,
                                                                 const Value& fields,
                                                                 Options options) {
  v1::CreateActorRequest request;
  RETURN_IF_ERROR(LoadMessage(Document::FromValue(fields), *request.mutable_actor()));
  ResolvePaths({}, *request.mutable_actor());
  if (!options.detached) request.set_session(session->id());
  request.set_no_wait(!options.wait);
  FileUpload upload;
  if (session->is_remote()) {
    upload.Add(*request.mutable_actor());
    ASSIGN_OR_RETURN(*request.mutable_files(), upload.Send(session->rpc().connection()));
  }
  ASSIGN_OR_RETURN(const v1::ActorInfo actor, session->rpc().CreateActor(request));
  return Open(std::move(session), actor, /*owned=*/!options.detached);
}

absl::StatusOr<std::unique_ptr<ActorHandle>> ActorHandle::Find(std::shared_ptr<Session> session,
                                                               std::string_view name) {
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, session->rpc().Describe(name));
  if (!found.has_actor()) return absl::NotFoundError(Quote(name) + " is a graph, not an actor.");
  if (found.actor().pid() == 0) return NotRestored("actor", name, found.actor().failure());
  return Open(std::move(session), found.actor(), /*owned=*/false);
}

absl::StatusOr<std::unique_ptr<ActorHandle>> ActorHandle::Open(std::shared_ptr<Session> session,
                                                               const v1::ActorInfo& actor,
                                                               bool owned) {
  std::unique_ptr<ActorHandle> handle(new ActorHandle(std::move(session), actor, owned));
  auto make = [&] { return handle->session_->FeederOf(handle->target_, owned); };
  ASSIGN_OR_RETURN(handle->pooled_, handle->session_->actor_feeders().Acquire(actor, owned, make));
  return handle;
}

absl::StatusOr<std::vector<std::unique_ptr<ActorHandle>>> ActorHandle::OtherReplicas() const {
  std::vector<std::unique_ptr<ActorHandle>> others;
  for (int index = 1; index < num_replicas(); ++index) {
    const absl::StatusOr<v1::DescribeResponse> found =
        session_->rpc().Describe(ReplicaName(name(), index));
    if (absl::IsNotFound(found.status())) continue;
    RETURN_IF_ERROR(found.status());
    ASSIGN_OR_RETURN(others.emplace_back(), Open(session_, found->actor(), owned_));
  }
  return others;
}

ActorHandle::~ActorHandle() {
  // If the daemon cannot be reached, the actor ends with the session.
  const CancellationScope patience([this] { return session_->rpc().IsUnresponsive(); });
  if (owned_) Kill().IgnoreError();
  session_->actor_feeders().Release(std::move(pooled_));
}

Value ActorHandle::Call(std::string_view method, const Value& args, const Value& kwargs,
                        ExecutionRef& call) const {
  std::vector<Value> parts = {method,
                              Value::Container(Value::Kind::kList, kwargs.size(),
                                               [&](size_t i) { return Value(kwargs.KeyAt(i)); })};
  parts.insert(parts.end(), args.AsList().begin(), args.AsList().end());
  for (size_t i = 0; i < kwargs.size(); ++i) parts.push_back(kwargs[i]);
  return feeder().Submit(parts, kNever, call);
}

absl::Status ActorHandle::CancelCall(uint64_t number) const {
  const std::optional<Ticket> ticket = feeder().TicketOf(number);
  if (!ticket) return absl::OkStatus();
  auto request = target_.In<v1::CancelCallRequest>();
  request.set_source(ticket->source);
  request.set_number(ticket->number);
  return session_->rpc().CancelCall(request);
}

absl::Status ActorHandle::Kill() {
  if (pooled_ != nullptr) {
    feeder().Close(PackError({.code = ErrorCode::kActorDied,
                              .message = "actor " + Quote(name()) + " was killed.",
                              .actor = name()}));
  }
  return session_->rpc().KillActor(target_, /*restart=*/false);
}

absl::Status ActorHandle::Restart() const {
  return session_->rpc().KillActor(target_, /*restart=*/true);
}

}  // namespace daglane::client
