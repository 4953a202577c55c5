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
class LocalPart final : public Part, private Tenant {
 public:
  // `echo` may be null. So may `client`, the feeder's doorbell, if that is on another node.
  LocalPart(Host& host, std::shared_ptr<LogOutlet> echo, std::shared_ptr<Doorbell> client,
            Reporter report)
      : host_(host),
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

  struct Seat {
    // Its position in the plan.
    int actor;
    ActorPtr occupant;
    // The one that it had when the part started.
    WorkerPtr worker;
  };

  bool ended() const override { return ended_; }
  void OnDeath(const WorkerProcess& worker, const Death& death) override;
  void OnNotice(const Value& value) override;
  void OnDrain() override;
  void OnShutdown() override;

  void Run();
  void Vacate();
  internal::Report Observe(const internal::Observe& order);
  internal::Report Explain(const absl::Status& failure) const;
  std::vector<WorkerPtr> Workers() const;
  absl::StatusOr<Answer> Obey(internal::Order& order);
  absl::Status Spawn();
  absl::Status AwaitConstructors();
  void ReportActors();
  void Book();
  absl::StatusOr<Lines> Connect();
  absl::Status Watch(Lines lines);
  absl::StatusOr<Answer> Install();
  absl::Status AwaitInstalled(int actor, const Reply& reply);
  absl::Status Introduce(const internal::Introduce& introduction);
  void End(bool cut);

  Host& host_;
  const std::shared_ptr<LogOutlet> echo_;
  const std::shared_ptr<Doorbell> client_;
  const Reporter report_;
  const Cancelled cut_short_ = [this] { return ended_.load(); };
  Queue<internal::Order> orders_;

  // Only the part's thread uses these. The layout, which may be large, goes once it is installed.
  internal::Layout layout_;
  TreePtr files_;
  std::optional<DataPort::Booking> booking_;
  std::vector<ActorPtr> declared_;
  std::shared_ptr<Allowance> allowance_;
  std::optional<Instruments> instruments_;

  // Held to change what follows. The part's thread reads without it what only it changes.
  std::mutex mutex_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> ended_for_good_ = false;
  uint32_t graph_ = 0;
  // In the order of the layout's members.
  std::vector<Seat> seats_;
  // While constructors run, a death is held back, since a constructor's error says more.
  bool constructing_ = true;
  std::optional<internal::Report> early_death_;
  std::vector<WorkerPtr> installed_;
  std::optional<WiredPart::Process> feeder_;
  std::unique_ptr<LineWatch> lines_;

  std::once_flag joined_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
