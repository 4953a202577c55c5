// What one client owns on this node, and the sessions that this daemon holds for it on others.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/rpc/reconnect_advice.h"
#include "daemon/cluster/peer_query.h"
#include "daemon/supervisor/actor_table.h"

namespace daglane::daemon {

// It belongs to the control loop.
class Session {
 public:
  const std::string& id() const { return id_; }
  // Where the lines that its actors print go, from any node.
  const std::shared_ptr<LogForwarder>& echo() const { return echo_; }

  // Takes an actor that belongs to no graph. False if the session has closed.
  bool Own(const ActorPtr& actor);

  // The identifier of the session that this daemon holds on a peer for the client. That proxy ends
  // with this session, or when either daemon loses the other.
  Async<absl::StatusOr<std::string>> ProxyOn(const Peer& peer);

  // Asks the proxies to end, and returns the actors here for the caller to stop.
  std::vector<ActorPtr> Close();
  // Requires Close. Returns once the proxies' actors and last lines are gone, or their nodes are.
  Async<> Join();

  static absl::Status Ended() {
    return absl::NotFoundError(
        absl::StrCat("the session has ended, or is another daemon's.", client::kReconnectAdvice));
  }

 private:
  class Proxy;

  const std::string id_ = RandomId();
  const std::shared_ptr<LogForwarder> echo_ = std::make_shared<LogForwarder>();

  bool closed_ = false;
  std::vector<std::weak_ptr<SupervisedActor>> actors_;
  // By Inventory.daemon.
  std::map<std::string, std::shared_ptr<Proxy>> proxies_;
};

using SessionPtr = std::shared_ptr<Session>;

}  // namespace daglane::daemon
