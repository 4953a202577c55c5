// Finds what one stream's requests are for. Those for another node go on to its daemon, through a
// stream for each graph or actor, which keeps them in order.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <variant>

#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

using FeederPtr = std::shared_ptr<client::Feeder>;

// For one thread. Destroying it fails the requests that other daemons have yet to answer.
class RequestRouter {
 public:
  RequestRouter(Registry& registry, Reach reach) : registry_(registry), reach_(reach) {}
  RequestRouter(const RequestRouter&) = delete;
  RequestRouter& operator=(const RequestRouter&) = delete;
  ~RequestRouter();

  Registry& registry() const { return registry_; }

  absl::StatusOr<FeederPtr> FindGraph(const v1::ExecuteRequest& request);

  // The feeder of one on another node is as FeedActor makes them.
  absl::StatusOr<std::variant<ActorPtr, FeederPtr>> FindActor(const v1::ExecuteRequest& request);

 private:
  enum class Kind { kGraph, kActor };

  // `not_here` is the error if it is nowhere else either.
  absl::StatusOr<FeederPtr> Relay(Kind kind, client::Target target, const absl::Status& not_here);

  Registry& registry_;
  const Reach reach_;
  std::map<std::tuple<Kind, std::string, uint32_t>, FeederPtr> relays_;
};

}  // namespace daglane::daemon
