// What the other daemons have, as of one call to this one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/rpc/daemon_stub.h"
#include "daemon/cluster/peer_connections.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// A daemon that has answered.
struct Peer {
  const std::string& name() const { return inventory.node().name(); }
  client::DaemonStub rpc() const { return client::DaemonStub(connection); }
  std::string DataAddress() const;

  client::Connection connection;
  internal::Inventory inventory;
};

// A call from another daemon concerns this node alone, so that no call goes round in circles.
enum class Reach { kCluster, kThisNode };

// For one thread. It asks peers side by side, each at most once, and only when a question needs
// them. A question returns as soon as it is answered, so a silent peer holds up only those that it
// might have answered. The peers that it returns last as long as it does.
class PeerQuery {
 public:
  PeerQuery(PeerConnections& peers, Reach reach);
  ~PeerQuery();

  const std::string& own_id() const { return peers_.own_id(); }

  // From now on, a peer that has only just left another query waiting is not asked. This is for
  // calls that come one after another, which would otherwise each wait out the timeout.
  void SkipSilent() { skips_silent_ = true; }

  // These four give null if there is none. The first fails if that node is listed but unreachable.
  absl::StatusOr<const Peer*> OfNode(std::string_view node);
  const Peer* WithActor(std::string_view actor);
  const Peer* WithGraph(std::string_view graph);
  const Peer* WithName(std::string_view name);

  // Waits for every peer.
  void Complete();

  // These are in the order in which they are listed, and go by the answers so far.
  std::vector<const Peer*> Reached() const;
  // Each as it describes itself, or with `why_unreachable`.
  std::vector<v1::Node> Nodes() const;

  // Adds to a message that something is not there that some nodes could not be asked.
  absl::Status Qualify(const absl::Status& status) const;

 private:
  struct Entry;
  struct State;

  const Peer* Find(absl::FunctionRef<bool(const internal::Inventory&)> wanted);
  // Discovers the peers the first time.
  State& state();
  void Ask(Entry& entry);
  // Waits for any one answer.
  const Entry& Collect();
  absl::Status Check(const Entry& entry) const;

  PeerConnections& peers_;
  const Reach reach_;
  bool skips_silent_ = false;
  std::unique_ptr<State> state_;
};

}  // namespace daglane::daemon
