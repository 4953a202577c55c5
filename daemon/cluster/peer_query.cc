#include "daemon/cluster/peer_query.h"

#include <algorithm>

#include "client/rpc/async_call.h"
#include "core/base/text.h"
#include "daemon/cluster/peer_methods.h"

namespace daglane::daemon {
namespace {

bool HasActor(std::string_view name, const internal::Inventory& inventory) {
  return std::ranges::count(inventory.actors(), name, &v1::Placement::name) != 0;
}

bool HasGraph(std::string_view name, const internal::Inventory& inventory) {
  return inventory.graphs().contains(name);
}

// However long the timeout is, a call that queries peers must be answered before its own caller
// gives up.
std::chrono::milliseconds Patience(const PeerConnections& peers) {
  return std::chrono::milliseconds(std::min(client::Keepalive(peers.timeout()).total_ms(), 10'000));
}

}  // namespace

std::string Peer::DataAddress() const {
  client::Address address = connection.address();
  address.port = static_cast<uint16_t>(inventory.data_port());
  return address.ToString();
}

Async<absl::StatusOr<const Peer*>> PeerQuery::OfNode(std::string node) {
  if (node == peers_.own_name()) co_return nullptr;
  co_await Discover();
  const auto likely = std::ranges::find(entries_, node, &Entry::likely_name);
  if (likely != entries_.end()) {
    if (likely->stage == Entry::Stage::kUnasked) scope_.Spawn(Ask(*likely));
    co_await answered_.Until([&] { return likely->stage != Entry::Stage::kAsked; });
    if (likely->stage == Entry::Stage::kReached && likely->peer->name() == node)
      co_return &*likely->peer;
    if (!likely->member.name.empty()) CO_RETURN_IF_ERROR(likely->failure);
  }
  const Peer* found =
      co_await Find([&](const internal::Inventory& each) { return each.node().name() == node; });
  if (found == nullptr && likely != entries_.end()) CO_RETURN_IF_ERROR(likely->failure);
  co_return found;
}

Async<const Peer*> PeerQuery::WithActor(std::string actor) {
  return Find(std::bind_front(HasActor, std::move(actor)));
}

Async<const Peer*> PeerQuery::WithGraph(std::string graph) {
  return Find(std::bind_front(HasGraph, std::move(graph)));
}

Async<const Peer*> PeerQuery::WithName(std::string name) {
  return Find([name = std::move(name)](const internal::Inventory& each) {
    return HasGraph(name, each) || HasActor(name, each);
  });
}

Async<> PeerQuery::Complete() {
  co_await Find([](const internal::Inventory& /*each*/) { return false; });
}

Async<const Peer*> PeerQuery::Find(std::function<bool(const internal::Inventory&)> wanted) {
  const Peer* found = nullptr;
  auto is_found = [&] {
    const std::vector<const Peer*> reached = Reached();
    const auto match = std::ranges::find_if(reached, wanted, &Peer::inventory);
    if (match != reached.end()) found = *match;
    return found != nullptr;
  };
  if (is_found()) co_return found;
  co_await Discover();
  for (Entry& entry : entries_) {
    if (entry.stage == Entry::Stage::kUnasked) scope_.Spawn(Ask(entry));
  }
  co_await answered_.Until([&] {
    return is_found() || std::ranges::count(entries_, Entry::Stage::kAsked, &Entry::stage) == 0;
  });
  co_return found;
}

std::vector<const Peer*> PeerQuery::Reached() const {
  std::vector<const Peer*> reached;
  for (const Entry& entry : entries_) {
    if (entry.stage == Entry::Stage::kReached) reached.push_back(&*entry.peer);
  }
  return reached;
}

std::vector<v1::Node> PeerQuery::Nodes() const {
  std::vector<v1::Node> nodes;
  for (const Entry& entry : entries_) {
    if (entry.stage == Entry::Stage::kReached) {
      nodes.push_back(entry.peer->inventory.node());
    } else if (entry.stage == Entry::Stage::kFailed) {
      nodes.emplace_back().set_name(entry.likely_name);
      nodes.back().set_why_unreachable(ToUtf8(entry.failure.message()));
    } else {
      continue;
    }
    nodes.back().set_address(entry.member.address);
  }
  return nodes;
}

absl::Status PeerQuery::Qualify(const absl::Status& status) const {
  std::vector<v1::Node> nodes = Nodes();
  std::erase_if(nodes, [](const v1::Node& node) { return node.why_unreachable().empty(); });
  if (status.ok() || nodes.empty()) return status;
  return {status.code(), absl::StrCat(status.message(), " But ", Count(nodes.size(), "node"),
                                      " could not be asked: ", nodes[0].why_unreachable())};
}

Async<> PeerQuery::Discover() {
  if (reach_ == Reach::kThisNode || std::exchange(has_discovered_, true)) co_return;
  std::vector<Member> members = co_await peers_.Members();
  for (Member& member : members) {
    Entry& entry = entries_.emplace_back();
    entry.likely_name = member.name.empty() ? peers_.LastName(member.address) : member.name;
    entry.member = std::move(member);
  }
}

Async<> PeerQuery::Ask(Entry& entry) {
  const std::string& address = entry.member.address;
  entry.stage = Entry::Stage::kFailed;
  if (skips_silent_) entry.failure = peers_.Silence(address);
  if (!entry.failure.ok()) co_return;

  entry.stage = Entry::Stage::kAsked;
  const Deadline start = Clock::now();
  absl::StatusOr<Peer> peer = co_await Survey(entry);
  answered_.NotifyAll();
  if (peer.ok() && peer->inventory.daemon() == peers_.own_id()) {
    entry.stage = Entry::Stage::kItself;
    co_return;
  }
  entry.failure = peer.ok() ? CheckName(entry, *peer) : peer.status();
  entry.stage = entry.failure.ok() ? Entry::Stage::kReached : Entry::Stage::kFailed;
  if (entry.failure.ok()) {
    peers_.NoteAnswer(address, peer->name());
    entry.peer = *std::move(peer);
  } else if (!address.empty()) {
    peers_.NoteFailure(address, entry.failure, Clock::now() - start > Patience(peers_) / 2);
  }
}

Async<absl::StatusOr<Peer>> PeerQuery::Survey(const Entry& entry) {
  const Deadline deadline = Clock::now() + Patience(peers_);
  const internal::Nothing request;
  absl::Status failure;
  // The first try may be on a connection to a daemon that has since restarted.
  for (int tries = 0; tries < 2 && Clock::now() < deadline; ++tries) {
    const absl::StatusOr<client::Connection> connection = peers_.Connect(entry.member);
    if (!connection.ok())
      co_return absl::UnavailableError("node " + Quote(entry.likely_name) + " has no address.");
    const client::Connection named =
        entry.likely_name.empty() ? *connection : connection->ToNode(entry.likely_name);
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    absl::StatusOr<internal::Inventory> answer =
        co_await rpc::Call(named, rpc::kSurvey, request, limit);
    if (answer.ok()) co_return Peer{connection->ToNode(answer->node().name()), *std::move(answer)};
    failure = answer.status();
  }
  co_return absl::UnavailableError(failure.message());
}

absl::Status PeerQuery::CheckName(const Entry& entry, const Peer& peer) const {
  const std::string& listed = entry.member.name;
  const std::string claim =
      absl::StrCat("the daemon at ", entry.member.address, " calls its node ", Quote(peer.name()));
  if (!listed.empty() && peer.name() != listed)
    return absl::UnavailableError(absl::StrCat(claim, ", not ", Quote(listed), "."));
  if (listed.empty() && (peer.name() == peers_.own_name() ||
                         std::ranges::count(Reached(), peer.name(), &Peer::name) != 0))
    return absl::UnavailableError(claim + ", and so does another.");
  return absl::OkStatus();
}

}  // namespace daglane::daemon
