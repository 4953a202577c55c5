// Finds what the requests of one call are for, and starts them there.
//
// An execution of a graph that this daemon feeds goes straight to that graph's queue. The control
// loop finds the queue for an ordinary call. A request for another node goes through a
// relay, of which there is one for each graph or actor, so that its requests stay in order.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "daemon/api/control_dispatcher.h"
#include "daemon/api/request_relay.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

struct RoutingContext {
  RoutingContext(Registry& control_state, std::function<void(ControlDispatcher::Start)> spawner)
      : registry(control_state), gate(registry.gate()), spawn(std::move(spawner)) {}

  // Only the coroutines that `spawn` starts may use this.
  Registry& registry;
  std::shared_ptr<RequestGate> gate;
  std::function<void(ControlDispatcher::Start)> spawn;
};

// It must be owned by a shared pointer. Destroying it fails the requests that other daemons have
// yet to answer.
class RequestRouter : public std::enable_shared_from_this<RequestRouter> {
 public:
  // Gets the number of such requests that are worth having under way at once.
  using OnStarted = std::function<void(size_t useful_overlap)>;

  RequestRouter(std::shared_ptr<const RoutingContext> context, Reach reach)
      : context_(std::move(context)), reach_(reach) {}

  // Call it on one of gRPC's threads, and not again until `on_started` has been called. That
  // happens, on any thread, once the request has its place in line or has been refused.
  void Start(const RequestPtr& request, OnStarted on_started);

 private:
  // Whether it is for a graph, and that graph's or actor's name and instance.
  using Key = std::tuple<bool, std::string, uint32_t>;

  static Key KeyOf(const v1::ExecuteRequest& request);
  // Null unless there is one that works.
  const RequestRelay* FindRelay(const Key& key) const;
  // These three run on the control loop.
  absl::StatusOr<CallBroker::QueuePtr> QueueFor(const v1::ExecuteRequest& call,
                                                const ActorPtr& actor);
  Async<> Locate(RequestPtr request, OnStarted on_started);
  Async<absl::Status> TryToLocate(const RequestPtr& request, const OnStarted& on_started);

  const std::shared_ptr<const RoutingContext> context_;
  const Reach reach_;
  std::map<Key, RequestRelay> relays_;
  // For the calls that have tickets, by the actor's instance.
  std::map<uint32_t, CallBroker::QueuePtr> own_queues_;
};

}  // namespace daglane::daemon
