// What the other daemons have, as of one call to this one.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/peer_connections.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// A daemon that has answered.
struct Peer {
  const std::string& name() const { return inventory.node().name(); }
  std::string DataAddress() const;

  client::Connection connection;
  internal::Inventory inventory;
};

// A call from another daemon concerns this node alone, so that no call goes round in circles.
enum class Reach { kCluster, kThisNode };

// For one coroutine. It asks peers side by side, each at most once, and only when a question needs
// them. A question returns as soon as it is answered, so a silent peer holds up only the questions
// that it might have answered. The peers that it returns last as long as it does.
class PeerQuery {
 public:
  PeerQuery(PeerConnections& peers, Reach reach) : peers_(peers), reach_(reach) {}

  const std::string& own_id() const { return peers_.own_id(); }
  bool uses_tls() const { return peers_.uses_tls(); }

  // From now on, a peer that has only just left another query waiting is not asked. This is for
  // calls that come one after another, which would otherwise each wait out the timeout.
  void SkipSilent() { skips_silent_ = true; }

  // These four give null if there is none. The first fails if that node is listed but unreachable.
  Async<absl::StatusOr<const Peer*>> OfNode(std::string node);
  Async<const Peer*> WithActor(std::string actor);
  Async<const Peer*> WithGraph(std::string graph);
  Async<const Peer*> WithName(std::string name);

  // Waits for every peer.
  Async<> Complete();

  // These are in the order in which the peers are listed, and go by the answers so far.
  std::vector<const Peer*> Reached() const;
  // Each as it describes itself, or with `why_unreachable`.
  std::vector<v1::Node> Nodes() const;

  // Takes an error that says that something is not there, and adds that some nodes could not be
  // asked, if that is so.
  absl::Status Qualify(const absl::Status& status) const;

 private:
  struct Entry {
    enum class Stage { kUnasked, kAsked, kReached, kFailed, kItself };

    Member member;
    // The name under which it is listed, or else the last that it gave.
    std::string likely_name;
    Stage stage = Stage::kUnasked;
    std::optional<Peer> peer;
    absl::Status failure;
  };

  Async<const Peer*> Find(std::function<bool(const internal::Inventory&)> wanted);
  // Lists the peers, the first time that it is awaited.
  Async<> Discover();
  Async<> Ask(Entry& entry);
  Async<absl::StatusOr<Peer>> Survey(const Entry& entry);
  absl::Status CheckName(const Entry& entry, const Peer& peer) const;

  PeerConnections& peers_;
  const Reach reach_;
  bool skips_silent_ = false;
  bool has_discovered_ = false;
  std::list<Entry> entries_;
  AsyncCondition answered_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
