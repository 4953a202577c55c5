#include "worker/program/communicators.h"

#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"

namespace daglane::worker {

absl::StatusOr<std::unique_ptr<Ranks>> Ranks::Create(const internal::Install& install,
                                                     Facilities& facilities, Equipment& equipment) {
  std::unique_ptr<Ranks> ranks(new Ranks(install, facilities));
  for (const internal::Rank& planned : install.ranks())
    RETURN_IF_ERROR(ranks->Open(planned, equipment));
  ranks->Watch();
  return ranks;
}

absl::Status Ranks::Open(const internal::Rank& planned, Equipment& equipment) {
  Rank& rank = ranks_[planned.communicator()];
  rank.is_first = planned.rank() == 0;
  if (!planned.peers().empty()) {
    std::vector<std::string> actors;
    std::vector<int> nodes;
    for (const internal::Rank::Peer& peer : planned.peers()) {
      actors.push_back(peer.actor());
      nodes.push_back(peer.node());
    }
    auto group = std::make_shared<group::Group>(planned.rank(), std::move(actors), std::move(nodes),
                                                facilities_.waiter);
    rank.group = group.get();
    rank.communicator = std::move(group);
    return absl::OkStatus();
  }
  std::shared_ptr<Communicator> communicator;
  if (planned.backend() == v1::TRANSPORT_NCCL) {
    auto nccl = equipment.gpu->MakeNcclRank(planned.rank(), planned.size());
    if (!nccl.ok()) {
      return BadGraph("", "actor ", Quote(actor_), " (node ", Printable(facilities_.node),
                      ") needs NCCL to reach another GPU: ", nccl.status().message());
    }
    rank.nccl = nccl->get();
    communicator = *std::move(nccl);
  } else {
    ASSIGN_OR_RETURN(const Value pickled, FromProto(planned.pickled()));
    auto loaded = facilities_.actor->LoadCommunicator(pickled, planned.rank(), equipment.gpu);
    if (!loaded.ok())
      return BadGraph("", Quote(actor_),
                      " cannot load a communicator: ", loaded.status().message());
    communicator = *std::move(loaded);
  }
  equipment.communicators[planned.communicator()] = communicator.get();
  rank.communicator = std::move(communicator);
  return absl::OkStatus();
}

void Ranks::Connect(const internal::Install& install, const Endpoints& endpoints) {
  for (const internal::Rank& planned : install.ranks()) {
    group::Group* group = ranks_.at(planned.communicator()).group;
    if (group == nullptr) continue;
    std::vector<ChannelWriter*> writers(group->board().num_nodes());
    for (const auto& [node, channel] : planned.outgoing())
      writers[node] = endpoints.writers.at(channel).get();
    std::vector<ChannelReader*> readers;
    for (const internal::Rank::Peer& peer : planned.peers())
      readers.push_back(peer.has_channel() ? endpoints.readers.at(peer.channel()).get() : nullptr);
    group->board().Connect(std::move(writers), std::move(readers));
  }
}

Meeting Ranks::MeetingOf(const v1::Meeting& planned, GpuBackend* gpu) const {
  return {ranks_.at(planned.communicator()).group,
          planned.has_nccl() ? ranks_.at(planned.nccl()).nccl : nullptr, gpu};
}

Ranks::Ranks(const internal::Install& install, Facilities& facilities)
    : graph_(install.graph()), actor_(install.actor()), facilities_(facilities) {
  facilities_.turns.Enter(graph_);
}

Ranks::~Ranks() {
  Abort();
  facilities_.turns.Leave(graph_);
}

void Ranks::Watch() {
  std::vector<Membership*> communicators;
  for (const Rank& rank : std::views::values(ranks_))
    communicators.push_back(rank.communicator.get());
  facilities_.watchdog.Watch(graph_, std::move(communicators), aborted_,
                             [this](const absl::Status& cause) { Notify(Failure("lost", cause)); });
}

absl::StatusOr<Value> Ranks::Invite() {
  std::vector<Value> invitations;
  for (const Rank& rank : std::views::values(ranks_)) {
    const absl::StatusOr<std::string> invitation =
        rank.is_first ? rank.communicator->Invite() : std::string();
    if (!invitation.ok()) return ToStatus(Failure("cannot start", invitation.status()));
    invitations.push_back(rank.is_first ? Value::Bytes(*invitation) : Value());
  }
  return Value::List(invitations);
}

void Ranks::Introduce(const internal::Introduce& introduction) {
  for (auto& [index, rank] : ranks_) rank.invitation = introduction.invitations().at(index);
  introduced_ = true;
}

bool Ranks::Readable() const {
  if (start_ == nullptr) return introduced_ && !joined_;
  if (!ticket_ && start_->Readable()) ticket_ = start_->Read();
  return ticket_ && facilities_.turns.Allow(*ticket_);
}

void Ranks::JoinInTurn() {
  if (!Readable()) return;
  ticket_.reset();
  absl::Status status;
  for (const Rank& rank : std::views::values(ranks_)) {
    if (status.ok()) status = rank.communicator->Join(rank.invitation);
  }
  joined_ = true;
  if (start_ != nullptr) {
    FinishTurn();
  } else {
    facilities_.turns.Leave(graph_);
  }
  Notify(status.ok() ? Value() : Failure("cannot join", status));
}

void Ranks::Notify(const Value& outcome) const {
  // A lost communicator ends the graph for good, whereas a lost GPU lets the actor be restarted.
  if (IsError(outcome) && facilities_.gpu_monitor != nullptr)
    facilities_.gpu_monitor->CheckAfter(outcome);
  facilities_.mailbox.Notify(graph_, outcome);
}

Value Ranks::Failure(std::string_view doing, const absl::Status& cause) const {
  return PackError(
      {.code = ErrorCode::kChannelFailed,
       .message = absl::StrCat("actor ", Quote(actor_), " (node ", Printable(facilities_.node),
                               ") ", doing, " its communicator: ", cause.message()),
       .actor = actor_,
       .node = facilities_.node});
}

}  // namespace daglane::worker
