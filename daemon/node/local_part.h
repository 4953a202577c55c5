// A graph's part on this node: it starts the part's actors, wires them, and says when one dies.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/node/channel_factory.h"
#include "daemon/node/counter_reader.h"
#include "daemon/node/part_connections.h"

namespace daglane::daemon {

// A coroutine carries out `start`, `install` or `introduce`. The other orders take effect at once,
// and `end` cancels that coroutine.
class LocalPart final : public Part, private PartObserver {
 public:
  // `echo` may be null. So may `feeder_doorbell`, if the feeder is on another node.
  LocalPart(NodeResources& resources, std::shared_ptr<LogForwarder> echo,
            std::shared_ptr<Doorbell> feeder_doorbell, Reporter report)
      : resources_(resources),
        echo_(std::move(echo)),
        feeder_doorbell_(std::move(feeder_doorbell)),
        report_(std::move(report)) {}
  ~LocalPart() override;

  void Send(internal::Order order) override;
  void Close() override;
  Async<> Join() override;

  // The feeder's ends, once `install` has been answered. Call it once.
  WiredPart::Process TakeFeederEnds() { return std::exchange(feeder_ends_, {}); }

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

  // Reports the answer, or the failure.
  Async<> CarryOut(Async<absl::StatusOr<Answer>> order);
  internal::Report Explain(const absl::Status& failure) const;

  Async<absl::StatusOr<Answer>> Start(internal::NodePlan node_plan);
  Async<absl::Status> LaunchActors();
  Async<absl::Status> AwaitConstructors();
  void ReportActors();

  Async<absl::StatusOr<Answer>> Install();
  Async<absl::Status> AwaitInstalled(int actor, const Reply& reply);
  Async<absl::StatusOr<Answer>> Introduce(internal::Introduce introduction);

  void Observe(const internal::Observe& order);
  void End();
  Async<> ReleaseFiles();
  std::vector<WorkerPtr> Workers() const;

  NodeResources& resources_;
  const std::shared_ptr<LogForwarder> echo_;
  const std::shared_ptr<Doorbell> feeder_doorbell_;
  const Reporter report_;

  uint32_t deployment_ = 0;
  // It may be large, so it goes once it has been installed.
  std::shared_ptr<internal::NodePlan> node_plan_;
  TreePtr files_;
  std::optional<Future<bool>> files_released_;
  std::shared_ptr<ShmReservation> reservation_;
  std::vector<ActorPtr> declared_;
  // In the order of the node plan's members.
  std::vector<LocalActor> local_actors_;

  // While constructors run, a death is held back, since a constructor's error says more.
  bool constructing_ = true;
  std::optional<internal::Report> early_death_;
  AsyncCondition construction_changed_;

  std::optional<PartConnections> connections_;
  // It outlasts the end of the graph, for the end of a trace.
  std::optional<CounterReader> counter_reader_;
  std::vector<WorkerPtr> installed_;
  WiredPart::Process feeder_ends_;
  bool ended_ = false;
  AsyncScope current_order_;
  AsyncScope releasing_;
};

}  // namespace daglane::daemon
