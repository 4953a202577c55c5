// The parts of one wiring of a graph, which it takes through their orders in step.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "daemon/cluster/peer_query.h"
#include "daemon/coordinator/session.h"
#include "daemon/coordinator/split_plan.h"
#include "daemon/node/local_part.h"

namespace daglane::daemon {

// How long an observer waits for a node.
inline constexpr std::chrono::seconds kObserverPatience(1);

// Thread-safe.
class Deployment {
 public:
  // What every wiring of one graph shares.
  struct Base {
    NodeResources* resources = nullptr;
    // The other nodes of the plan, by name.
    std::map<std::string, Peer, std::less<>> peers;
    // May be null.
    SessionPtr session;
    // The feeder's.
    std::shared_ptr<Doorbell> doorbell;
  };

  // Gives the parts their first order. `listener` gets the reports that are neither answers nor
  // observations, and of those that say `joined`, the last.
  Deployment(std::vector<NamedNodePlan> node_plans, const Base& base, Reporter listener);
  ~Deployment();

  // The number by which the workers know this wiring.
  uint32_t id() const { return id_; }

  // Takes the parts through the rest of their orders, and returns the feeder's ends. This and the
  // next fail with kCancelled once the deployment has ended.
  absl::StatusOr<WiredPart::Process> Start(bool needs_introduction, const Cancelled& cancelled);
  // Returns once every rank has joined its communicators.
  absl::Status AwaitJoined(const Cancelled& cancelled) { return Await(unjoined_, cancelled); }

  // To the other nodes.
  void Relay(const internal::Limit& limit) const;

  // Asks every part, and returns a number for Collect.
  uint64_t Observe(internal::Observe::Tracing tracing);
  // The parts' answers that come in time. Their events are on this node's clock.
  std::vector<internal::Observation> Collect(uint64_t serial, Deadline deadline, bool takes_events);

  // These are as a Part's order `end`, and its methods.
  void End(bool for_good);
  void Close();
  void Join();

 private:
  struct PartState {
    std::unique_ptr<Part> part;
    // The latest, and apart from it, the events that nobody has collected.
    internal::Observation observation;
    v1::TraceResponse trace;
    // What to add to its clock, as told by the quickest answer so far.
    int64_t clock_offset = 0;
    int64_t round_trip = std::numeric_limits<int64_t>::max();
  };

  void OnReport(size_t part_state, const internal::Report& report);
  void Note(size_t index, const internal::Observation& observation);
  void SendToAll(const internal::Order& order) const;
  absl::Status Round(const internal::Order& order, const Cancelled& cancelled);
  absl::Status Await(const size_t& countdown, const Cancelled& cancelled);

  const uint32_t id_;
  const Reporter listener_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  size_t unanswered_;
  size_t unjoined_ = 0;
  internal::Introduce introduction_;
  bool ended_ = false;
  bool closed_ = false;
  uint64_t serial_ = 0;
  int64_t asked_at_ = 0;
  // The first is this node's. Their parts do not change.
  std::vector<PartState> parts_;
  LocalPart* local_ = nullptr;
};

}  // namespace daglane::daemon
