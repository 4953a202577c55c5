// A graph's part on this node: starts its actors, wires them, and says when one dies.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/base/blocking_queue.h"
#include "daemon/data/monitor.h"
#include "daemon/node/channel_factory.h"
#include "daemon/node/counter_reader.h"
#include "daemon/node/node_resources.h"
#include "daemon/node/part.h"

namespace daglane::daemon {

// A thread of its own carries out the orders, except that `end` takes effect at once.
class LocalPart final : public Part, private PartObserver {
 public:
  // `echo` may be null. So may `client`, the feeder's doorbell, if that is on another node.
  LocalPart(NodeResources& resources, std::shared_ptr<LogForwarder> echo,
            std::shared_ptr<Doorbell> client, Reporter report)
      : resources_(resources),
        echo_(std::move(echo)),
        client_(std::move(client)),
        report_(std::move(report)),
        thread_(&LocalPart::Run, this) {}
  ~LocalPart() override;

  void Send(internal::Order order) override;
  void Close() override;
  void Join() override;

  // The client's ends, once `install` has been answered. Nothing after the first call, or the end.
  std::optional<WiredPart::Process> TakeFeeder();

 private:
  using Answer = internal::Report::Answer;

  struct LocalActor {
    // Its position in the plan.
    int actor;
    ActorPtr supervised;
    // The one that it had when the part started.
    WorkerPtr worker;
  };

  bool ended() const override { return ended_; }
  void OnDeath(const WorkerProcess& worker, const Death& death) override;
  void OnNotice(const Value& value) override;
  void OnDrain() override;
  void OnShutdown() override;

  void Run();
  void ReleaseResources();
  internal::Report Observe(const internal::Observe& order);
  internal::Report Explain(const absl::Status& failure) const;
  std::vector<WorkerPtr> Workers() const;
  absl::StatusOr<Answer> HandleOrder(internal::Order& order);
  absl::Status Spawn();
  absl::Status AwaitConstructors();
  void ReportActors();
  void ExpectConnections();
  absl::StatusOr<DataConnections> Connect();
  absl::Status Watch(DataConnections connections);
  absl::StatusOr<Answer> Install();
  absl::Status AwaitInstalled(int actor, const Reply& reply);
  absl::Status Introduce(const internal::Introduce& introduction);
  void End(bool cut);

  NodeResources& resources_;
  const std::shared_ptr<LogForwarder> echo_;
  const std::shared_ptr<Doorbell> client_;
  const Reporter report_;
  const Cancelled cut_short_ = [this] { return ended_.load(); };
  BlockingQueue<internal::Order> orders_;

  // Only the part's thread uses these. The node plan, which may be large, goes once it is
  // installed.
  internal::NodePlan node_plan_;
  TreePtr files_;
  std::optional<DataListener::Expectation> expectation_;
  std::vector<ActorPtr> declared_;
  std::shared_ptr<ShmReservation> reservation_;
  std::optional<CounterReader> counter_reader_;

  // Held to change what follows. The part's thread reads without it what only it changes.
  std::mutex mutex_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> ended_for_good_ = false;
  uint32_t deployment_ = 0;
  // In the order of the node plan's members.
  std::vector<LocalActor> local_actors_;
  // While constructors run, a death is held back, since a constructor's error says more.
  bool constructing_ = true;
  std::optional<internal::Report> early_death_;
  std::vector<WorkerPtr> installed_;
  std::optional<WiredPart::Process> feeder_;
  std::unique_ptr<ConnectionMonitor> monitor_;

  std::once_flag joined_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
