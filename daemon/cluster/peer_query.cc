#include "daemon/cluster/peer_query.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <list>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "daglane/internal/peer.grpc.pb.h"

namespace daglane::daemon {
namespace {

bool HasActor(const internal::Inventory& inventory, std::string_view name) {
  return std::ranges::count(inventory.actors(), name, &v1::Placement::name) != 0;
}

bool HasGraph(const internal::Inventory& inventory, std::string_view name) {
  return std::ranges::count(inventory.graphs(), name) != 0;
}

// However long the timeout is, a call that queries peers must be answered before its own caller
// gives up.
std::chrono::milliseconds Patience(const PeerConnections& peers) {
  return std::chrono::milliseconds(std::min(client::Keepalive(peers.timeout()).total_ms(), 10'000));
}

}  // namespace

struct PeerQuery::Entry {
  enum class Stage { kUnasked, kAsked, kReached, kFailed, kItself };

  Member member;
  // The name under which it is listed, or else the last that it gave.
  std::string likely_name;
  Stage stage = Stage::kUnasked;
  int tries = 0;
  std::chrono::system_clock::time_point deadline;
  std::optional<Peer> peer;
  absl::Status failure;

  std::optional<grpc::ClientContext> context;
  grpc::Status status;
};

struct PeerQuery::State {
  grpc::CompletionQueue answers;
  std::list<Entry> entries;
  int awaited = 0;
};

std::string Peer::DataAddress() const {
  client::Address address = connection.address();
  address.port = static_cast<uint16_t>(inventory.data_port());
  return address.ToString();
}

PeerQuery::PeerQuery(PeerConnections& peers, Reach reach) : peers_(peers), reach_(reach) {}

PeerQuery::~PeerQuery() {
  if (state_ == nullptr) return;
  for (Entry& entry : state_->entries) {
    if (entry.stage == Entry::Stage::kAsked) entry.context->TryCancel();
  }
  state_->answers.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; state_->answers.Next(&tag, &ok);) {
  }
}

absl::StatusOr<const Peer*> PeerQuery::OfNode(std::string_view node) {
  if (node == peers_.own_name()) return nullptr;
  std::list<Entry>& entries = state().entries;
  const auto likely = std::ranges::find(entries, node, &Entry::likely_name);
  if (likely != entries.end()) {
    if (likely->stage == Entry::Stage::kUnasked) Ask(*likely);
    while (likely->stage == Entry::Stage::kAsked) Collect();
    if (likely->stage == Entry::Stage::kReached && likely->peer->name() == node)
      return &*likely->peer;
    if (!likely->member.name.empty() && !likely->failure.ok()) return likely->failure;
  }
  const Peer* found =
      Find([&](const internal::Inventory& each) { return each.node().name() == node; });
  if (found == nullptr && likely != entries.end()) RETURN_IF_ERROR(likely->failure);
  return found;
}

const Peer* PeerQuery::WithActor(std::string_view actor) {
  return Find([&](const internal::Inventory& each) { return HasActor(each, actor); });
}

const Peer* PeerQuery::WithGraph(std::string_view graph) {
  return Find([&](const internal::Inventory& each) { return HasGraph(each, graph); });
}

const Peer* PeerQuery::WithName(std::string_view name) {
  return Find([&](const internal::Inventory& each) {
    return HasGraph(each, name) || HasActor(each, name);
  });
}

void PeerQuery::Complete() {
  Find([](const internal::Inventory& /*each*/) { return false; });
}

const Peer* PeerQuery::Find(absl::FunctionRef<bool(const internal::Inventory&)> wanted) {
  for (const Peer* peer : Reached()) {
    if (wanted(peer->inventory)) return peer;
  }
  for (Entry& entry : state().entries) {
    if (entry.stage == Entry::Stage::kUnasked) Ask(entry);
  }
  while (state_->awaited != 0) {
    const Entry& entry = Collect();
    if (entry.stage == Entry::Stage::kReached && wanted(entry.peer->inventory)) return &*entry.peer;
  }
  return nullptr;
}

std::vector<const Peer*> PeerQuery::Reached() const {
  std::vector<const Peer*> reached;
  if (state_ == nullptr) return reached;
  for (const Entry& entry : state_->entries) {
    if (entry.stage == Entry::Stage::kReached) reached.push_back(&*entry.peer);
  }
  return reached;
}

std::vector<v1::Node> PeerQuery::Nodes() const {
  std::vector<v1::Node> nodes;
  if (state_ == nullptr) return nodes;
  for (const Entry& entry : state_->entries) {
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

PeerQuery::State& PeerQuery::state() {
  if (state_ != nullptr) return *state_;
  state_ = std::make_unique<State>();
  if (reach_ == Reach::kThisNode) return *state_;
  for (Member& member : peers_.Members()) {
    Entry& entry = state_->entries.emplace_back();
    entry.likely_name = member.name.empty() ? peers_.LastName(member.address) : member.name;
    entry.member = std::move(member);
  }
  return *state_;
}

void PeerQuery::Ask(Entry& entry) {
  const absl::StatusOr<client::Connection> connection = peers_.Connect(entry.member);
  if (!connection.ok()) {
    entry.stage = Entry::Stage::kFailed;
    entry.failure = absl::UnavailableError("node " + Quote(entry.likely_name) + " has no address.");
    return;
  }
  if (skips_silent_) entry.failure = peers_.Silence(entry.member.address);
  if (!entry.failure.ok()) {
    entry.stage = Entry::Stage::kFailed;
    return;
  }
  if (entry.tries++ == 0) entry.deadline = std::chrono::system_clock::now() + Patience(peers_);
  Peer& peer = entry.peer.emplace(
      entry.likely_name.empty() ? *connection : connection->ToNode(entry.likely_name));
  grpc::ClientContext& context = entry.context.emplace();
  connection->Prepare(context);
  context.set_deadline(entry.deadline);
  internal::Peer::Stub(connection->channel())
      .AsyncSurvey(&context, {}, &state_->answers)
      ->Finish(&peer.inventory, &entry.status, &entry);
  entry.stage = Entry::Stage::kAsked;
  ++state_->awaited;
}

const PeerQuery::Entry& PeerQuery::Collect() {
  void* tag = nullptr;
  bool ok = false;
  state_->answers.Next(&tag, &ok);
  --state_->awaited;
  Entry& entry = *static_cast<Entry*>(tag);
  Peer& peer = *entry.peer;
  if (entry.status.error_code() == grpc::UNAVAILABLE && entry.tries == 1) {
    // The connection may have been to a daemon that has since restarted.
    Ask(entry);
  } else if (entry.status.ok() && peer.inventory.daemon() == peers_.own_id()) {
    entry.stage = Entry::Stage::kItself;
  } else if (entry.failure = Check(entry); !entry.failure.ok()) {
    entry.stage = Entry::Stage::kFailed;
    if (entry.deadline - std::chrono::system_clock::now() < Patience(peers_) / 2)
      peers_.NoteSilence(entry.member.address, entry.failure);
  } else {
    entry.stage = Entry::Stage::kReached;
    peer.connection = peer.connection.ToNode(peer.name());
    peers_.Remember(entry.member.address, peer.name());
  }
  return entry;
}

absl::Status PeerQuery::Check(const Entry& entry) const {
  const Peer& peer = *entry.peer;
  const absl::Status answered = peer.connection.Convert(entry.status, *entry.context);
  if (!answered.ok()) return absl::UnavailableError(answered.message());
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
