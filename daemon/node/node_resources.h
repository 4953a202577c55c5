// What this node lends to graphs, whichever daemon accepted them: actors, files, shared memory and
// a data port.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "daemon/data/listener.h"
#include "daemon/node/file_cache.h"
#include "daemon/node/shm_reservation.h"
#include "daemon/supervisor/actor_table.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// A part of a graph that runs here. No call may register or unregister a part.
class PartObserver {
 public:
  virtual ~PartObserver() = default;

  virtual bool ended() const = 0;
  // For every worker on the node.
  virtual void OnDeath(const WorkerProcess& worker, const Death& death) = 0;
  virtual void OnNotice(const Value& value) = 0;
  virtual void OnDrain() = 0;
  virtual void OnShutdown() = 0;
};

// It belongs to the control loop.
class NodeResources {
 public:
  struct Options {
    v1::Node node;
    // Null unless the daemon listens on TCP.
    std::unique_ptr<DataListener> data_listener;
    FileCache::Options cache;
    std::chrono::milliseconds peer_timeout;
    std::shared_ptr<ShmBudget> budget;
  };

  NodeResources(Options options, Threads& threads, WorkerProcess::JoinHandler on_join,
                SupervisedActor::ExitHandler on_exit);

  const v1::Node& node() const { return options_.node; }
  DataListener* data_listener() const { return options_.data_listener.get(); }
  std::chrono::milliseconds peer_timeout() const { return options_.peer_timeout; }
  const std::shared_ptr<ShmBudget>& budget() const { return options_.budget; }
  Threads& threads() const { return threads_; }
  ActorTable& actors() { return actors_; }
  const ActorTable& actors() const { return actors_; }

  // It waits while another delivery is bringing some of the same contents.
  using DeliveryPtr = std::shared_ptr<FileCache::Delivery>;
  Async<absl::StatusOr<DeliveryPtr>> BeginDelivery(v1::SendFilesRequest manifest) const;
  // The files that were sent under that root, or null if it is empty.
  Async<absl::StatusOr<TreePtr>> FindFiles(std::string root) const;

  // The same for every deployment of a graph, as long as one holds it.
  std::shared_ptr<ShmReservation> ReservationOf(uint32_t instance, uint32_t version);

  // Refuses if another graph has a rank on one of the same actors, but no one feeder would order
  // the executions of both.
  absl::Status Register(PartObserver& observer, const internal::NodePlan& node_plan);
  void Unregister(uint32_t deployment, const PartObserver& observer);

  // Asks the parts to finish what is in flight, and admits no more.
  void Drain();
  bool AllPartsHaveEnded() const;

  // Tells the parts, and returns the actors for the caller to stop. No more can start.
  std::vector<ActorPtr> Shutdown();

 private:
  struct Registration {
    PartObserver* observer;
    std::string name;
    std::string execution_order;
    // The actors that have a rank in a communicator.
    std::set<std::string> ranked;
  };

  const Options options_;
  Threads& threads_;
  const std::shared_ptr<FileCache> files_;
  // By deployment.
  std::map<uint32_t, Registration> parts_;
  std::map<std::pair<uint32_t, uint32_t>, std::weak_ptr<ShmReservation>> reservations_;
  bool draining_ = false;
  ActorTable actors_;
};

}  // namespace daglane::daemon
