#include "worker/program/communicators.h"

#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "transport/setup/connect_rank.h"

namespace daglane::worker {

absl::StatusOr<std::unique_ptr<Communicators>> Communicators::Create(
    const internal::Install& install, WorkerContext& context, EndpointContext& endpoint_context) {
  std::unique_ptr<Communicators> ranks(new Communicators(install, context));
  for (const internal::Rank& planned : install.ranks())
    RETURN_IF_ERROR(ranks->Open(planned, endpoint_context));
  RETURN_IF_ERROR(ranks->Watch());
  return ranks;
}

absl::Status Communicators::Open(const internal::Rank& planned, EndpointContext& endpoint_context) {
  Rank& rank = ranks_[planned.communicator()];
  rank.is_first = planned.rank() == 0;
  if (!planned.peers().empty()) {
    auto group = std::make_shared<group::Group>(planned.rank(), ActorsOf(planned), NodesOf(planned),
                                                context_.waiter);
    // If a lost GPU is the cause, the other ranks must hear of a death and not of an error.
    if (const GpuMonitor* monitor = context_.gpu_monitor.get())
      group->CheckFailuresWith([monitor](const Value& error) { monitor->CheckAfter(error); });
    rank.group = group.get();
    rank.communicator = std::move(group);
    return absl::OkStatus();
  }
  std::shared_ptr<Communicator> communicator;
  if (planned.backend() == v1::TRANSPORT_NCCL) {
    auto nccl = endpoint_context.gpu->MakeNcclRank(planned.rank(), planned.size());
    if (!nccl.ok()) {
      return BadGraph("", "actor ", Quote(actor_), " (node ", Printable(context_.node),
                      ") needs NCCL to reach another GPU: ", nccl.status().message());
    }
    communicator = *std::move(nccl);
  } else {
    ASSIGN_OR_RETURN(const Value pickled, FromProto(planned.pickled()));
    auto loaded = context_.actor->LoadCommunicator(pickled, planned.rank(), endpoint_context.gpu);
    if (!loaded.ok())
      return BadGraph("", Quote(actor_),
                      " cannot load a communicator: ", loaded.status().message());
    communicator = *std::move(loaded);
  }
  rank.carrier = communicator.get();
  rank.is_supplied = planned.backend() == v1::TRANSPORT_SUPPLIED;
  endpoint_context.communicators[planned.communicator()] = communicator.get();
  rank.communicator = std::move(communicator);
  return absl::OkStatus();
}

void Communicators::Connect(const internal::Install& install, const Endpoints& endpoints) {
  for (const internal::Rank& planned : install.ranks()) {
    group::Group* group = ranks_.at(planned.communicator()).group;
    if (group != nullptr) ConnectRank(planned, endpoints, group->peer_channels());
  }
}

CollectiveContext Communicators::CollectiveContextOf(const v1::Meeting& planned,
                                                     GpuBackend* gpu) const {
  group::Group* group = ranks_.at(planned.communicator()).group;
  if (!planned.has_nccl()) return {.group = group, .gpu = gpu};
  const Rank& rank = ranks_.at(planned.nccl());
  return {group, rank.carrier, gpu, rank.is_supplied};
}

absl::Status Communicators::Watch() {
  std::vector<Membership*> communicators;
  for (const Rank& rank : std::views::values(ranks_))
    communicators.push_back(rank.communicator.get());
  return context_.watchdog.Watch(
      deployment_, std::move(communicators), aborted_,
      [this](const absl::Status& cause) { Notify(Failure("lost", cause)); });
}

absl::StatusOr<Value> Communicators::Invite() {
  std::vector<Value> invitations;
  for (const Rank& rank : std::views::values(ranks_)) {
    const absl::StatusOr<std::string> invitation =
        rank.is_first ? rank.communicator->Invite() : std::string();
    if (!invitation.ok()) return ToStatus(Failure("cannot start", invitation.status()));
    invitations.push_back(rank.is_first ? Value::Bytes(*invitation) : Value());
  }
  return Value::List(invitations);
}

void Communicators::Introduce(const internal::Introduce& introduction) {
  for (auto& [index, rank] : ranks_) rank.invitation = introduction.invitations().at(index);
  introduced_ = true;
}

void Communicators::Join() {
  absl::Status status;
  for (const Rank& rank : std::views::values(ranks_)) {
    if (status.ok()) status = rank.communicator->Join(rank.invitation);
  }
  Notify(status.ok() ? Value() : Failure("cannot join", status));
}

void Communicators::Notify(const Value& outcome) const {
  // A lost communicator ends the graph for good, whereas a lost GPU lets the actor be restarted.
  if (IsError(outcome) && context_.gpu_monitor != nullptr)
    context_.gpu_monitor->CheckAfter(outcome);
  context_.commands.Notify(deployment_, outcome);
}

Value Communicators::Failure(std::string_view doing, const absl::Status& cause) const {
  return PackError(
      {.code = ErrorCode::kChannelFailed,
       .message = absl::StrCat("actor ", Quote(actor_), " (node ", Printable(context_.node), ") ",
                               doing, " its communicator: ", cause.message()),
       .actor = actor_,
       .node = context_.node});
}

}  // namespace daglane::worker
