#include "daemon/process_group/group_part.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "client/rpc/async_call.h"
#include "daemon/cluster/peer_methods.h"
#include "daemon/cluster/peer_query.h"
#include "daemon/node/channel_factory.h"
#include "daemon/node/counter_reader.h"
#include "daemon/process_group/group_plan.h"

namespace daglane::daemon {
namespace {

using internal::GroupMessage;

// A node that ends its share closes its connections, which others may see before they hear why.
constexpr std::chrono::milliseconds kTimeToHearTheCause(500);

GroupMessage EndOf(std::string_view cause) {
  GroupMessage message;
  message.set_end(ToUtf8(cause));
  return message;
}

Async<absl::StatusOr<const Peer*>> FindPeer(PeerQuery& query, const std::string& own,
                                            std::string node) {
  CO_ASSIGN_OR_RETURN(const Peer* peer, co_await query.OfNode(node));
  if (peer != nullptr) co_return peer;
  co_return absl::NotFoundError(
      absl::StrCat("the daemon of node ", Quote(own), " has no peer called ", Quote(node)));
}

// The frame for each member of the node plan, in order. Reserving memory takes long.
absl::StatusOr<std::vector<OutgoingFrame>> MakeChannels(const internal::NodePlan& node_plan,
                                                        const DataConnections& connections,
                                                        const Account& account) {
  std::vector<std::shared_ptr<Doorbell>> doorbells(node_plan.members_size());
  for (std::shared_ptr<Doorbell>& doorbell : doorbells) {
    ASSIGN_OR_RETURN(doorbell, Doorbell::Create());
  }
  ASSIGN_OR_RETURN(WiredPart wired, Wire(node_plan, doorbells, connections, nullptr, account));
  // The group counts nothing, but this also lets its slots grow within the node's budget.
  RETURN_IF_ERROR(CounterReader::Create(node_plan, account, wired).status());
  std::vector<OutgoingFrame> frames;
  for (int i = 0; i < node_plan.members_size(); ++i) {
    GroupMessage message;
    *message.mutable_install() = node_plan.members(i).install();
    *message.mutable_install()->mutable_wiring() = std::move(wired.members[i].wiring);
    Descriptors& descriptors = wired.members[i].descriptors;
    descriptors.fds.insert(descriptors.fds.begin(),
                           {doorbells[i]->page_fd(), doorbells[i]->event_fd()});
    frames.emplace_back(message.SerializeAsString(), Value(), std::move(descriptors));
  }
  return frames;
}

}  // namespace

void GroupPart::Queue::Push(const GroupMessage& message) {
  messages_.push_back(message);
  pushed_.NotifyAll();
}

Async<GroupMessage> GroupPart::Queue::Pop() {
  co_await pushed_.Until([this] { return !messages_.empty(); });
  GroupMessage message = std::move(messages_.front());
  messages_.pop_front();
  co_return message;
}

void GroupPart::AddRank(JoinRequest request) {
  Rank& rank = ranks_.emplace_back(std::move(request));
  GroupMessage message;
  *message.mutable_join() = rank.join;
  outgoing_.Push(message);
  scope_.Spawn(ListenTo(rank));
  scope_.Spawn(WatchForDeath(rank));
}

Async<> GroupPart::Run(std::shared_ptr<Rendezvous> rendezvous) {
  scope_.Spawn(rendezvous != nullptr ? LinkLocally(std::move(rendezvous)) : LinkRemotely());
  while (true) {
    const GroupMessage message = co_await incoming_.Pop();
    if (message.has_plan()) scope_.Spawn(Open(message.plan()));
    if (message.has_connect()) may_connect_.Set(true);
    if (message.has_raise()) Relay(message);
    if (!message.has_end()) continue;
    for (Rank& rank : ranks_) rank.socket.Send(OutgoingFrame(message.SerializeAsString()));
    if (connections_) connections_->Cut();
    co_return;
  }
}

void GroupPart::End(std::string_view cause) { outgoing_.Push(EndOf(cause)); }

void GroupPart::Relay(const GroupMessage& raise) {
  if (held_raises_) return held_raises_->push_back(raise);
  for (Rank& rank : ranks_) {
    if (rank.join.rank() != raise.raise().rank())
      rank.socket.Send(OutgoingFrame(raise.SerializeAsString()));
  }
}

Async<> GroupPart::ForwardTo(std::function<void(const GroupMessage&)> send) {
  while (true) send(co_await outgoing_.Pop());
}

Async<> GroupPart::LinkLocally(std::shared_ptr<Rendezvous> rendezvous) {
  const Rendezvous::Link link(std::move(rendezvous), resources_.node().name(),
                              [this](const GroupMessage& message) { incoming_.Push(message); });
  co_await ForwardTo([&link](const GroupMessage& message) { link.Send(message); });
}

Async<> GroupPart::LinkRemotely() {
  const std::string node = ranks_.front().join.rendezvous_node();
  const absl::Status lost = co_await ExchangeWithPeer(node);
  incoming_.Push(EndOf(
      absl::StrCat("rank 0 has been lost with its node ", Printable(node), ": ", lost.message())));
}

// It returns only with a failure.
Async<absl::Status> GroupPart::ExchangeWithPeer(const std::string& node) {
  PeerQuery query(peers_, Reach::kCluster);
  CO_ASSIGN_OR_RETURN(const Peer* peer, co_await FindPeer(query, resources_.node().name(), node));
  rpc::AsyncCall call(peer->connection, rpc::kJoinProcessGroup);
  AsyncScope writing;
  writing.Spawn(ForwardTo([&call](const GroupMessage& message) { call.writer()->Write(message); }));
  while (true) {
    CO_ASSIGN_OR_RETURN(const GroupMessage message, co_await call.Read());
    incoming_.Push(message);
  }
}

// The end of the socket says nothing, since a worker's death is reported with its cause.
Async<> GroupPart::ListenTo(Rank& rank) {
  while (true) {
    const absl::StatusOr<Frame> frame = co_await rank.socket.Receive();
    GroupMessage message;
    if (!frame.ok() || !message.ParseFromString(frame->message)) co_return;
    const bool is_raise = message.raise().rank() == rank.join.rank() &&
                          message.raise().sends_size() == rank.join.size();
    if (is_raise || message.has_end()) outgoing_.Push(message);
  }
}

Async<> GroupPart::WatchForDeath(const Rank& rank) {
  co_await rank.death.Wait();
  End(absl::StrCat(NameOf(rank.join), " has died: ", absl::StripSuffix(rank.death.value(), ".")));
}

Async<> GroupPart::Open(GroupMessage::Plan plan) {
  const absl::Status wired = co_await CatchExceptions(Connect(plan));
  if (!wired.ok()) {
    End(absl::StrCat("node ", Printable(resources_.node().name()),
                     " cannot make its channels: ", wired.message()));
    co_return;
  }
  const std::vector<GroupMessage> raises = *std::exchange(held_raises_, std::nullopt);
  for (const GroupMessage& raise : raises) Relay(raise);
}

Async<absl::Status> GroupPart::Connect(const GroupMessage::Plan& plan) {
  const std::string& own = resources_.node().name();
  PeerQuery query(peers_, Reach::kCluster);
  std::map<std::string, std::string> data_addresses;
  for (const GroupMessage::Join& rank : plan.ranks()) {
    if (rank.node() <= own) continue;
    CO_ASSIGN_OR_RETURN(const Peer* peer, co_await FindPeer(query, own, rank.node()));
    data_addresses[rank.node()] = peer->DataAddress();
  }
  const auto node_plan =
      std::make_shared<const internal::NodePlan>(PlanGroupOnNode(plan, own, data_addresses));
  connections_.emplace(resources_, *node_plan, [this, plan](const internal::Report& report) {
    scope_.Spawn(ReportLoss(plan, report));
  });
  GroupMessage ready;
  ready.set_connect(true);
  outgoing_.Push(ready);
  co_await may_connect_.Wait();

  CO_ASSIGN_OR_RETURN(std::shared_ptr<const DataConnections> connections,
                      co_await connections_->Connect(*node_plan));
  CO_ASSIGN_OR_RETURN(const Account account, reservation_.Renew());
  auto make = [node_plan, connections, account] {
    return MakeChannels(*node_plan, *connections, account);
  };
  CO_ASSIGN_OR_RETURN(std::vector<OutgoingFrame> frames,
                      co_await resources_.threads().pool().Run(std::move(make)));
  for (int i = 0; i < node_plan->members_size(); ++i) {
    const int number = node_plan->members(i).install().ranks(0).rank();
    const auto rank =
        std::ranges::find(ranks_, number, [](const Rank& each) { return each.join.rank(); });
    rank->socket.Send(std::move(frames[i]));
  }
  co_return absl::OkStatus();
}

Async<> GroupPart::ReportLoss(GroupMessage::Plan plan, internal::Report report) {
  co_await Sleep(kTimeToHearTheCause);
  const auto lost =
      std::ranges::find(plan.ranks(), report.loss().node(), &GroupMessage::Join::node);
  const std::string cause = lost == plan.ranks().end()
                                ? report.failure().message()
                                : absl::StrCat(NameOf(*lost), " has been lost with its node: ",
                                               absl::StripSuffix(report.loss().cause(), "."));
  End(cause);
  // The rendezvous may be on that very node.
  co_await Sleep(kTimeToHearTheCause);
  incoming_.Push(EndOf(cause));
}

}  // namespace daglane::daemon
