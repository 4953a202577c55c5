#include "daemon/coordinator/graph_controller.h"

#include <algorithm>

#include "client/rpc/async_call.h"
#include "core/value/error_value.h"
#include "daemon/base/log.h"
#include "daemon/coordinator/failure_errors.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/validate/expand_replicas.h"

namespace daglane::daemon {

using Kind = GraphEvent::Kind;

namespace {

// Whether the plan's actors are other than the graph's, as they are where some have replicas.
bool HasReplicas(const v1::GraphDef& def, const v1::Plan& plan) {
  return !std::ranges::equal(def.actors(), plan.actors(), {}, &v1::ActorDef::existing,
                             &v1::Placement::existing);
}

}  // namespace

GraphController::GraphController(Identity identity, v1::Plan plan, NodeResources& resources)
    : identity_(std::move(identity)),
      plan_(std::make_shared<v1::Plan>(std::move(plan))),
      base_{.resources = &resources, .session = identity_.session},
      actors_(plan_->actors_size()) {
  const FeederHandle::Listener listener{
      .on_limit = guard_.Wrap([this](const internal::Limit& limit) {
        if (deployment_ != nullptr && deployment_->id() == limit.deployment())
          deployment_->Relay(limit);
      }),
      .on_drained = guard_.Wrap([this] { Handle({Kind::kDrained}); }),
      .on_suspended = guard_.Wrap([this] {
        Handle({Kind::kActorRestarting, machine_.generation(),
                PackError({ErrorCode::kActorDied,
                           "graph " + Quote(name()) +
                               " was rewired for a replica that has restarted."})});
      })};
  if (identity_.submission_order != nullptr) {
    const GraphPtr predecessor = identity_.predecessor.lock();
    feeder_ = &daemon_feeder_.emplace(plan_, version(),
                                      predecessor != nullptr
                                          ? predecessor->daemon_feeder_->queue()->loop()
                                          : resources.threads().NextDataLoop(),
                                      identity_.submission_order, listener);
    const std::shared_ptr<ExecutionQueue>& queue = daemon_feeder_->queue();
    lent_queue_ = {std::shared_ptr<void>(
                       nullptr, [queue, set = is_unused_.Setter()](void* /*null*/) { set(true); }),
                   queue.get()};
  } else {
    feeder_ = &client_feeder_.emplace(instance(), listener);
  }
  for (int i = 0; i < plan_->actors_size(); ++i) {
    const auto found = identity_.actor_instances.find(plan_->actors(i).name());
    if (found != identity_.actor_instances.end()) actors_[i].set_instance(found->second);
  }
}

v1::GraphInfo GraphController::Describe() const {
  v1::GraphInfo info;
  info.set_name(name());
  info.set_instance(instance());
  info.set_version(version());
  info.set_node(plan_->client_node());
  info.set_published(session() == nullptr);
  const GraphState state = machine_.state();
  info.set_state(machine_.has_ended()               ? v1::STATE_FAILED
                 : state == GraphState::kStarting   ? v1::STATE_STARTING
                 : state == GraphState::kRestarting ? v1::STATE_RESTARTING
                                                    : v1::STATE_RUNNING);
  info.set_failure(ToStatus(machine_.error()).message());
  if (state == GraphState::kRestarting) info.set_holdup(RestartHoldup());
  for (const v1::ActorInfo& actor : actors_) {
    if (actor.name().empty()) continue;
    v1::ActorInfo& described = *info.add_actors() = actor;
    if (actor.node() != machine_.lost_node()) continue;
    described.set_state(v1::STATE_FAILED);
    described.set_failure("its node was lost.");
  }
  return info;
}

std::string GraphController::RestartHoldup() const {
  auto waits_for = [](const v1::ActorInfo& actor, std::string_view doing) {
    return absl::StrCat("it waits for actor ", Quote(actor.name()), " (node ",
                        Printable(actor.node()), ") to ", doing);
  };
  const auto restarting = std::ranges::find(actors_, v1::STATE_RESTARTING, &v1::ActorInfo::state);
  if (restarting != actors_.end()) return waits_for(*restarting, "be constructed again.");
  return slow_.empty() ? "its channels are being made again."
                       : waits_for(actors_.at(*slow_.begin()), "finish the method that it is in.");
}

Async<absl::Status> GraphController::Start(std::shared_ptr<const v1::GraphDef> def,
                                           const std::string& files, const PeerQuery& peer_query) {
  for (const Peer* peer : peer_query.Reached()) {
    if (std::ranges::count(plan_->actors(), peer->name(), &v1::Placement::node) != 0)
      base_.peers.emplace(peer->name(), *peer);
  }
  CO_ASSIGN_OR_RETURN(base_.feeder_doorbell, Doorbell::Create());
  common_.set_name(name());
  common_.set_instance(instance());
  common_.set_version(version());
  common_.set_uses_tls(peer_query.uses_tls());
  common_.set_files(files);
  common_.set_is_published(session() == nullptr);
  common_.set_execution_order(daemon_feeder_ ? peer_query.own_id() : session()->id());
  *common_.mutable_options() = plan_->options();
  def_ = std::move(def);
  if (HasReplicas(*def_, *plan_)) {
    auto with_replicas = [def = def_, plan = plan_] {
      auto expanded = std::make_shared<v1::GraphDef>(*def);
      scheduler::AddReplicasOf(*plan, *expanded);
      return expanded;
    };
    def_ = co_await base_.resources->threads().pool().Run(std::move(with_replicas));
  }
  deploying_.Spawn(Deploy(machine_.generation()));

  // The ranks join in the feeder's first turn. A client that attaches waits for that itself.
  ranks_have_joined_ = client_feeder_ || plan_->communicators().empty();
  co_await changed_.Until([this] {
    return machine_.has_ended() || machine_.generation() != 0 ||
           (machine_.state() != GraphState::kStarting && ranks_have_joined_);
  });
  // Constants and weights have passed through here, and no execution will need that much again.
  TrimObjectPool();
  const absl::Status ending = ToStatus(machine_.error());
  co_return contested_ ? absl::OutOfRangeError(ending.message()) : ending;
}

Async<> GraphController::Deploy(uint32_t generation) {
  absl::Status status = co_await CatchExceptions(TryDeploy(generation));
  if (generation != 0 && !status.ok())
    status = Within("cannot rewire graph " + Quote(name()), status);
  // Handling the event may cancel this coroutine, so the loop must do that.
  guard_.Wrap(std::bind_front(&GraphController::Handle, this))(
      GraphEvent{status.ok() ? Kind::kDeployed : Kind::kFailed, generation, ToErrorValue(status)});
}

Async<absl::Status> GraphController::TryDeploy(uint32_t generation) {
  if (deployment_ != nullptr) {
    deployment_->End(/*for_good=*/false);
    co_await CarryTrace();
    if (deployment_ != first_deployment_) {
      deployment_->Close();
      co_await deployment_->Join();
    }
  }
  std::vector<NamedNodePlan> node_plans = co_await SplitPlanAnew();
  const Reporter listener = std::bind_front(&GraphController::OnReport, this, generation);
  deployment_ = std::make_shared<Deployment>(std::move(node_plans), base_, listener);
  is_connected_ = false;
  if (generation == 0) first_deployment_ = deployment_;

  const bool needs_introduction =
      !plan_->communicators().empty() ||
      std::ranges::any_of(plan_->channels(), scheduler::IsSplit, &v1::Channel::transport);
  WiredPart::Process ends = co_await deployment_->Start(needs_introduction);
  if (generation == 0) co_await KeepDefinitionForRewiring();
  co_await CarryTrace();
  is_connected_ = true;
  co_return co_await feeder_->Connect(deployment_->id(), std::move(ends));
}

Async<std::vector<NamedNodePlan>> GraphController::SplitPlanAnew() const {
  internal::NodePlan common = common_;
  common.set_deployment(RandomNumber());
  common.set_secret(BytesOf(RandomBytes()));
  std::map<std::string, std::string, std::less<>> addresses;
  for (const auto& [node, peer] : base_.peers) addresses[node] = peer.DataAddress();
  auto split = [def = def_, plan = plan_, common, addresses] {
    return SplitPlan(*def, *plan, common,
                     [&](std::string_view node) { return addresses.find(node)->second; });
  };
  std::vector<NamedNodePlan> node_plans =
      co_await base_.resources->threads().pool().Run(std::move(split));
  for (NamedNodePlan& each : node_plans) {
    for (internal::NodePlan::Member& member : *each.node_plan.mutable_members())
      member.set_instance(actors_[member.actor()].instance());
  }
  co_return node_plans;
}

Async<> GraphController::KeepDefinitionForRewiring() {
  std::shared_ptr<const v1::GraphDef> original = std::move(def_);
  if (std::ranges::none_of(actors_, &v1::ActorInfo::max_restarts)) co_return;
  auto with_existing_actors = [original, actors = actors_] {
    auto def = std::make_shared<v1::GraphDef>(*original);
    for (int i = 0; i < def->actors_size(); ++i) {
      def->mutable_actors(i)->Clear();
      def->mutable_actors(i)->set_existing(actors[i].name());
    }
    return def;
  };
  def_ = co_await base_.resources->threads().pool().Run(std::move(with_existing_actors));
}

Async<> GraphController::CarryTrace() {
  if (!trace_lease_.is_held()) co_return;
  const uint64_t serial = deployment_->Observe(internal::Observe::TRACING_ON);
  const std::vector<internal::Observation> observations = co_await deployment_->Collect(
      serial, Clock::now() + kObserverPatience, /*takes_events=*/true);
  trace_lease_.Carry(observations);
}

absl::StatusOr<std::shared_ptr<ExecutionQueue>> GraphController::queue() const {
  RETURN_IF_ERROR(ToStatus(machine_.error()));
  if (machine_.state() == GraphState::kStarting)
    return absl::NotFoundError("graph " + Quote(name()) + " is still starting.");
  if (lent_queue_ != nullptr) return lent_queue_;
  return BadArgument("graph ", Quote(name()),
                     " is fed by the client that compiled it. Publish a graph to share it.");
}

absl::StatusOr<std::shared_ptr<Doorbell>> GraphController::CallerDoorbell() {
  if (caller_doorbell_ == nullptr) {
    ASSIGN_OR_RETURN(caller_doorbell_, Doorbell::Create());
  }
  return caller_doorbell_;
}

void GraphController::GiveWayTo(GraphController& next) {
  lent_queue_.reset();
  if (next.identity_.predecessor.lock().get() == this) {
    next.caller_doorbell_ = caller_doorbell_;
    std::vector<uint32_t> instances;
    instances.reserve(next.actors_.size());
    for (const v1::ActorInfo& actor : next.actors_) instances.push_back(actor.instance());
    return daemon_feeder_->queue()->HandOver(next.daemon_feeder_->queue(), std::move(instances));
  }
  daemon_feeder_->queue()->RefuseCallers(PackError(
      {ErrorCode::kGraphClosed,
       "graph " + Quote(name()) +
           " was replaced by one with other inputs or outputs. Find it by its name again."}));
}

Async<bool> GraphController::Retire(Deadline deadline) {
  if (machine_.state() == GraphState::kStarting) co_return true;
  // A request may have found the queue, and have yet to join it.
  co_await is_unused_.Wait(deadline);
  const Future<bool> drained;
  daemon_feeder_->queue()->Drain({}, [set = drained.Setter()] { set(true); });
  co_return co_await drained.Wait(deadline);
}

Async<> GraphController::AwaitEnd() {
  co_await changed_.Until([this] { return machine_.has_ended(); });
}

std::shared_ptr<Deployment> GraphController::observable_deployment() const {
  const bool has_counters =
      is_connected_ && plan_->options().counters() && machine_.state() != GraphState::kClosed;
  return has_counters ? deployment_ : nullptr;
}

absl::StatusOr<v1::TraceResponse> GraphController::ClaimTrace(uint32_t tracer, bool stop) {
  if (!plan_->options().counters())
    return BadArgument("graph ", Quote(name()), " keeps no counters, so it cannot be traced.");
  if (machine_.state() == GraphState::kClosed) return ToStatus(machine_.error());
  std::optional<v1::TraceResponse> carried = trace_lease_.Claim(tracer, stop);
  if (carried) return *std::move(carried);
  return absl::AlreadyExistsError("graph " + Quote(name()) + " is being traced already.");
}

void GraphController::OnReport(uint32_t generation, const internal::Report& report) {
  // Two deployments may report on one actor, and those reports may overtake each other.
  for (const auto& [index, actor] : report.actors()) {
    const v1::ActorInfo& known = actors_.at(index);
    if (known.state() != v1::STATE_FAILED && actor.restarts() >= known.restarts())
      actors_[index] = actor;
  }
  if (generation != machine_.generation() || machine_.has_ended()) return;
  if (report.has_joined()) {
    ranks_have_joined_ = true;
    changed_.NotifyAll();
    feeder_->NoteJoined();
  } else if (report.has_slow()) {
    slow_.insert(report.slow());
  } else if (report.has_caught_up()) {
    slow_.erase(report.caught_up());
  } else if (report.has_failure()) {
    Handle({Kind::kFailed, generation, ErrorFromProto(report.failure())});
  } else if (report.has_contested()) {
    contested_ = true;
    Handle({Kind::kFailed, generation, PackError({ErrorCode::kCapacity, report.contested()})});
  } else if (report.has_death()) {
    if (GoOnWithout(report.death())) return;
    Handle({report.death().is_restarting() ? Kind::kActorRestarting : Kind::kFailed, generation,
            FailureError(*plan_, report.death())});
  } else if (report.has_draining()) {
    Handle(LossEvent(Kind::kNodeDraining, generation, report.draining()));
  } else if (report.has_loss()) {
    Handle(LossEvent(Kind::kNodeLost, generation, report.loss()));
  }
}

bool GraphController::GoOnWithout(const internal::Report::Death& death) {
  const v1::Placement& dead = plan_->actors(death.actor());
  // A communicator does not outlive one of its ranks.
  auto has_it_as_rank = [&](const v1::Communicator& each) {
    return std::ranges::count(each.actors(), death.actor()) != 0;
  };
  if (!dead.has_replica() || machine_.state() != GraphState::kRunning ||
      std::ranges::any_of(plan_->communicators(), has_it_as_rank))
    return false;
  if (!lost_replicas_.insert(death.actor()).second) return true;
  auto can_stand_in = [&](int actor) {
    return !lost_replicas_.contains(actor) && plan_->actors(actor).has_replica() &&
           plan_->actors(actor).replica().set() == dead.replica().set();
  };
  if (std::ranges::none_of(std::views::iota(0, plan_->actors_size()), can_stand_in) ||
      !feeder_->LoseReplica(dead.replica(), FailureError(*plan_, death)))
    return false;
  Log(LogLevel::kWarning, "replica lost",
      {{"graph", name()}, {"actor", dead.name()}, {"cause", death.cause()}});
  deploying_.Cancel();
  deploying_.Spawn(RewireForRestartedReplicas());
  return true;
}

// The others go on serving while the lost ones are constructed again.
Async<> GraphController::RewireForRestartedReplicas() {
  constexpr std::chrono::milliseconds kInterval(50);
  // Rewiring would silently reset an accumulator.
  if (std::ranges::count(plan_->tasks(), "accumulate", &v1::PlannedTask::op) != 0) co_return;
  for (const int replica : std::set(lost_replicas_)) {
    v1::State state = actors_[replica].state();
    for (; state == v1::STATE_RESTARTING; state = co_await StateOf(actors_[replica]))
      co_await Sleep(kInterval);
    if (state != v1::STATE_RUNNING) co_return;
  }
  feeder_->SuspendWhenIdle();
}

Async<v1::State> GraphController::StateOf(v1::ActorInfo actor) const {
  const auto peer = base_.peers.find(actor.node());
  if (peer == base_.peers.end()) {
    const absl::StatusOr<ActorPtr> local =
        base_.resources->actors().Find(actor.name(), actor.instance());
    co_return local.ok() ? (*local)->Describe().state() : v1::STATE_FAILED;
  }
  v1::DescribeRequest request;
  request.set_name(actor.name());
  const absl::StatusOr<v1::DescribeResponse> found =
      co_await rpc::Call(peer->second.connection, rpc::kDescribe, request);
  co_return found.ok() && found->actor().instance() == actor.instance() ? found->actor().state()
                                                                        : v1::STATE_FAILED;
}

GraphEvent GraphController::LossEvent(Kind kind, uint32_t generation,
                                      const internal::Report::Loss& loss) const {
  if (loss.node() != plan_->client_node())
    return {kind, generation, FailureError(*plan_, loss), loss.node()};
  // Another node may report that it has lost this one.
  if (kind == Kind::kNodeLost) return {kind, generation, FailureError(*plan_, loss)};
  return {kind, generation,
          PackError({ErrorCode::kGraphClosed,
                     "graph " + Quote(name()) + " has ended, because its daemon is stopping."})};
}

void GraphController::Handle(const GraphEvent& event) {
  const GraphStateMachine::Transition transition = machine_.Handle(event, Clock::now());
  if (transition.from != machine_.state() && event.kind != Kind::kTornDown)
    LogTransition(transition);
  for (const GraphAction action : transition.actions) Perform(action, event);
  changed_.NotifyAll();
}

void GraphController::Perform(GraphAction action, const GraphEvent& event) {
  switch (action) {
    case GraphAction::kSuspendFeeder:
      return feeder_->Suspend(event.error);
    case GraphAction::kDrainFeeder:
      return feeder_->Drain(event.error);
    case GraphAction::kCloseFeeder:
      return feeder_->Close(machine_.error());
    case GraphAction::kRedeploy:
      slow_.clear();
      lost_replicas_.clear();
      deploying_.Cancel();
      return deploying_.Spawn(Deploy(machine_.generation()));
    case GraphAction::kEndDeployments:
    case GraphAction::kCloseDeployments:
      deploying_.Cancel();
      if (deployment_ == nullptr) return;
      for (Deployment* each : std::set{deployment_.get(), first_deployment_.get()})
        action == GraphAction::kEndDeployments ? each->End(/*for_good=*/true) : each->Close();
  }
}

void GraphController::LogTransition(const GraphStateMachine::Transition& transition) const {
  const LogField graph("graph", name());
  const LogField cause("cause", ToStatus(machine_.error()).message());
  switch (machine_.state()) {
    case GraphState::kStarting:
    case GraphState::kRunning:
      return Log(LogLevel::kInfo, "graph running",
                 {graph, {"after_ms", transition.after / std::chrono::milliseconds(1)}});
    case GraphState::kRestarting:
      return Log(LogLevel::kWarning, "graph restarting", {graph});
    case GraphState::kDraining:
      return Log(LogLevel::kInfo, "graph draining", {graph});
    case GraphState::kFailed:
      return Log(LogLevel::kError, "graph failed", {graph, cause});
    case GraphState::kClosed:
      return Log(LogLevel::kError, "peer lost", {graph, {"node", machine_.lost_node()}, cause});
  }
}

void GraphController::TearDown(std::string_view why) {
  was_torn_down_ = true;
  Handle({.kind = Kind::kTornDown,
          .error = PackError({ErrorCode::kGraphClosed,
                              absl::StrCat("graph ", Quote(name()), " was torn down", why, ".")})});
}

// Once the graph has ended, its deployments do not change.
Async<> GraphController::Join() {
  co_await feeder_->Join();
  if (deployment_ == nullptr) co_return;
  co_await deployment_->Join();
  co_await first_deployment_->Join();
}

}  // namespace daglane::daemon
