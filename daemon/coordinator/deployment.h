// One set of channels and programs for a graph, on all of its nodes. A graph gets a new deployment
// each time that one of its actors is restarted.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "daemon/coordinator/session.h"
#include "daemon/coordinator/split_plan.h"
#include "daemon/node/local_part.h"

namespace daglane::daemon {

// How long an observer waits for a node.
inline constexpr std::chrono::seconds kObserverPatience(1);

// It takes each node's part through the same orders in step, and belongs to the control loop.
class Deployment {
 public:
  // What every deployment of one graph shares.
  struct Base {
    NodeResources* resources = nullptr;
    // The other nodes of the plan, by name.
    std::map<std::string, Peer, std::less<>> peers;
    // May be null.
    SessionPtr session;
    std::shared_ptr<Doorbell> feeder_doorbell;
  };

  // Gives the parts their first order. `listener` gets the reports that are neither answers nor
  // observations, and of those that say `joined`, the last. The loop calls it, so it may call this.
  Deployment(std::vector<NamedNodePlan> node_plans, const Base& base, Reporter listener);

  // The number by which the workers know this deployment.
  uint32_t id() const { return id_; }

  // Takes the parts through the rest of their orders, and returns the feeder's ends. If a part
  // fails, this never returns, so cancel it when the listener hears of that.
  Async<WiredPart::Process> Start(bool needs_introduction);

  // Passes it on to the other nodes.
  void Relay(const internal::Limit& limit) const;

  // Asks every part for its counters, and returns a number for Collect.
  uint64_t Observe(internal::Observe::Tracing tracing);
  // The parts' answers that come in time. Their events are on this node's clock.
  Async<std::vector<internal::Observation>> Collect(uint64_t serial, Deadline deadline,
                                                    bool takes_events);

  // These are as a Part's order `end`, and its methods.
  void End(bool for_good);
  void Close();
  Async<> Join();

 private:
  struct PartState {
    std::unique_ptr<Part> part;
    // The latest observation, and apart from it, the events that nobody has collected.
    internal::Observation observation;
    v1::TraceResponse trace;
    // What to add to the node's clock, as told by its quickest answer so far.
    int64_t clock_offset = 0;
    int64_t round_trip = std::numeric_limits<int64_t>::max();
  };

  void OnReport(size_t index, internal::Report report);
  void NoteObservation(size_t index, const internal::Observation& observation);
  void SendToAll(const internal::Order& order) const;
  Async<> AwaitAnswers();

  const uint32_t id_;
  const Reporter listener_;

  size_t num_answers_ = 0;
  size_t unjoined_ = 0;
  internal::Introduce introduction_;
  bool closed_ = false;
  uint64_t serial_ = 0;
  int64_t asked_at_ = 0;
  AsyncCondition reported_;
  CallbackGuard guard_;
  // The first is this node's.
  std::vector<PartState> parts_;
  LocalPart* local_ = nullptr;
};

}  // namespace daglane::daemon
