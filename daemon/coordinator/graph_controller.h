// One graph's life in the daemon that accepted it: starting, being rewired after a restart,
// draining, failing, and being torn down.
//
// The first deployment starts the graph's actors, and owns them until the teardown. When an actor
// is restarted, the current deployment ends and a new one takes all the actors as existing. So
// rewiring is the same path as starting.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "daemon/coordinator/deployment.h"
#include "daemon/coordinator/feeder_handle.h"

namespace daglane::daemon {

// Thread-safe.
class GraphController {
 public:
  struct Identity {
    // Random, so that graphs from different daemons can share an actor.
    uint32_t id;
    std::string name;
    // Null if it is published.
    SessionPtr session;
    // Null if the session is to attach and feed it. Otherwise the daemon does, in this order.
    std::shared_ptr<client::ExecutionOrder> execution_order;
  };

  GraphController(Identity identity, v1::Plan plan);
  ~GraphController();

  const std::string& name() const { return identity_.name; }
  uint32_t instance() const { return identity_.id; }
  const SessionPtr& session() const { return identity_.session; }
  const v1::Plan& plan() const { return plan_; }
  v1::GraphInfo Describe() const;

  // Call once. `peer_query` has reached every other node of the plan, and `files` is as in
  // SubmitRequest. If it fails, the caller must tear the graph down, and after kOutOfRange,
  // may plan it again.
  absl::Status Start(const v1::GraphDef& def, const std::string& files, NodeResources& resources,
                     PeerQuery& peer_query, const Cancelled& cancelled);

  // The daemon's feeder for it.
  absl::StatusOr<std::shared_ptr<client::Feeder>> feeder() const;

  // Hands the feeder's channels to a client, once, or tells it why not.
  void Attach(ControlSocket client);

  // The one that has the latest counters, or null if there are none.
  std::shared_ptr<Deployment> observable_deployment() const;
  // Fails while another tracer has the graph. Gives what earlier deployments have left for this
  // one.
  absl::StatusOr<v1::TraceResponse> ClaimTrace(uint32_t tracer, bool stop);

  // Ends it, and starts to stop the actors that it declared.
  void TearDown(std::string_view why);
  // Requires TearDown. Returns once those are gone, or their nodes are.
  void Join();

 private:
  enum class Stage : uint8_t { kStarting, kRunning, kBroken, kRewiring };

  // Makes a deployment the current one, and takes it as far as feeding.
  absl::StatusOr<std::shared_ptr<Deployment>> Deploy(const v1::GraphDef& def,
                                                     const Cancelled& cancelled);
  void RewireAfterRestarts();
  // If the graph is traced, has a deployment record, and keeps what it has recorded so far.
  void CarryTrace(Deployment& deployment);
  void OnReport(uint32_t deployment, const internal::Report& report);
  void Relay(const internal::Limit& limit);

  // These require `mutex_`.
  std::vector<NamedNodePlan> SplitPlanAnew(const v1::GraphDef& def) const;
  std::string RestartHoldup() const;
  void Interrupt(const Value& error);
  void BeginDrain(const internal::Report::Loss& loss);
  void FinishDrain();
  Value DrainError() const;
  // Only the first ending counts. It fails what is unfinished.
  void End(const Value& error);
  void Lose(const internal::Report::Loss& loss);
  void CloseDeployments();

  const Identity identity_;
  const v1::Plan plan_;
  // Start sets these.
  Deployment::Base base_;
  internal::NodePlan common_;
  // What rewiring needs, if any actor may be restarted.
  v1::GraphDef def_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // In the order of the plan. Those that have not been started have no name.
  std::vector<v1::ActorInfo> actors_;
  Stage stage_ = Stage::kStarting;
  Value end_error_;
  // It ended because its plan was out of date.
  bool contested_ = false;
  // The node that is stopping.
  std::optional<internal::Report::Loss> draining_;
  bool is_closed_ = false;
  uint32_t tracer_ = 0;
  Deadline traced_until_;
  v1::TraceResponse carried_;
  // The actors that have yet to take the current deployment's programs.
  std::set<int> slow_;
  std::shared_ptr<Deployment> owner_;
  // Changing it takes `deployment_mutex_` too, which is all that Relay takes.
  std::shared_ptr<Deployment> deployment_;
  std::mutex deployment_mutex_;

  std::unique_ptr<FeederHandle> feeder_handle_;
  std::once_flag joined_;
  std::jthread rewiring_thread_;
};

using GraphPtr = std::shared_ptr<GraphController>;

}  // namespace daglane::daemon
