#include "daemon/coordinator/graph_controller.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "daemon/coordinator/failure_errors.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::daemon {

GraphController::GraphController(Identity identity, v1::Plan plan)
    : identity_(std::move(identity)), plan_(std::move(plan)), actors_(plan_.actors_size()) {
  FeederHandle::Listener listener{std::bind_front(&GraphController::Relay, this), [this] {
                                    const std::scoped_lock lock(mutex_);
                                    FinishDrain();
                                  }};
  feeder_handle_ =
      identity_.execution_order != nullptr
          ? MakeDaemonFeederHandle(plan_, identity_.execution_order, std::move(listener))
          : MakeClientFeederHandle(std::move(listener));
}

GraphController::~GraphController() {
  TearDown("");
  Join();
}

v1::GraphInfo GraphController::Describe() const {
  v1::GraphInfo info;
  info.set_name(name());
  info.set_instance(instance());
  info.set_node(plan_.client_node());
  info.set_published(session() == nullptr);
  const std::scoped_lock lock(mutex_);
  info.set_state(IsError(end_error_)          ? v1::STATE_FAILED
                 : stage_ == Stage::kRunning  ? v1::STATE_RUNNING
                 : stage_ == Stage::kStarting ? v1::STATE_STARTING
                                              : v1::STATE_RESTARTING);
  info.set_failure(ToStatus(end_error_).message());
  if (info.state() == v1::STATE_RESTARTING) info.set_holdup(RestartHoldup());
  for (const v1::ActorInfo& actor : actors_) {
    if (!actor.name().empty()) *info.add_actors() = actor;
  }
  return info;
}

std::string GraphController::RestartHoldup() const {
  auto waits_for = [](const v1::ActorInfo& actor, std::string_view doing) {
    return absl::StrCat("it waits for actor ", Quote(actor.name()), " (node ",
                        Printable(actor.node()), ") to ", doing);
  };
  const auto reborn = std::ranges::find(actors_, v1::STATE_RESTARTING, &v1::ActorInfo::state);
  if (reborn != actors_.end()) return waits_for(*reborn, "be constructed again.");
  return slow_.empty() ? "its channels are being made again."
                       : waits_for(actors_.at(*slow_.begin()), "finish the method that it is in.");
}

absl::Status GraphController::Start(const v1::GraphDef& def, const std::string& files,
                                    NodeResources& resources, PeerQuery& peer_query,
                                    const Cancelled& cancelled) {
  base_ = {.resources = &resources, .session = session()};
  for (const Peer* peer : peer_query.Reached()) {
    if (std::ranges::count(plan_.actors(), peer->name(), &v1::Placement::node) != 0)
      base_.peers.emplace(peer->name(), *peer);
  }
  ASSIGN_OR_RETURN(base_.doorbell, Doorbell::Create());
  common_.set_name(name());
  common_.set_instance(instance());
  common_.set_files(files);
  common_.set_execution_order(identity_.execution_order != nullptr ? peer_query.own_id()
                                                                   : session()->id());
  *common_.mutable_options() = plan_.options();

  const absl::StatusOr<std::shared_ptr<Deployment>> deployment = Deploy(def, cancelled);
  // Constants and weights have passed through here, and no execution will need that much again.
  TrimObjectPool();
  // The ranks join in the feeder's first turn. A client that attaches waits for that itself.
  absl::Status status = !deployment.ok() || identity_.execution_order == nullptr
                            ? deployment.status()
                            : (*deployment)->AwaitJoined(cancelled);
  const std::scoped_lock lock(mutex_);
  if (contested_) return absl::OutOfRangeError(ToStatus(end_error_).message());
  if (IsError(end_error_)) return ToStatus(end_error_);
  // Once it has run, a deployment that has ended is merely being replaced.
  return stage_ == Stage::kStarting || cancelled() ? status : absl::OkStatus();
}

std::vector<NamedNodePlan> GraphController::SplitPlanAnew(const v1::GraphDef& def) const {
  internal::NodePlan common = common_;
  common.set_deployment(RandomNumber());
  common.set_secret(BytesOf(RandomBytes()));
  std::vector<NamedNodePlan> node_plans = SplitPlan(def, plan_, common, [&](std::string_view node) {
    return base_.peers.find(node)->second.DataAddress();
  });
  for (NamedNodePlan& each : node_plans) {
    for (internal::NodePlan::Member& member : *each.node_plan.mutable_members())
      member.set_instance(actors_[member.actor()].instance());
  }
  return node_plans;
}

absl::StatusOr<std::shared_ptr<Deployment>> GraphController::Deploy(const v1::GraphDef& def,
                                                                    const Cancelled& cancelled) {
  // Under the lock, so that a teardown either sees the deployment or prevents it.
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(ToStatus(end_error_));
  std::vector<NamedNodePlan> node_plans = SplitPlanAnew(def);
  const Reporter listener =
      std::bind_front(&GraphController::OnReport, this, node_plans[0].node_plan.deployment());
  auto deployment = std::make_shared<Deployment>(std::move(node_plans), base_, listener);
  if (owner_ == nullptr) owner_ = deployment;
  if (stage_ == Stage::kBroken) stage_ = Stage::kRewiring;
  {
    const std::scoped_lock relaying(deployment_mutex_);
    deployment_ = deployment;
  }
  lock.unlock();

  const bool needs_introduction =
      !plan_.communicators().empty() ||
      std::ranges::any_of(plan_.channels(), scheduler::IsSplit, &v1::Channel::transport);
  ASSIGN_OR_RETURN(WiredPart::Process ends, deployment->Start(needs_introduction, cancelled));
  CarryTrace(*deployment);

  lock.lock();
  if (IsError(end_error_) || stage_ == Stage::kBroken) return CallCancelled();
  RETURN_IF_ERROR(feeder_handle_->Connect(deployment->id(), std::move(ends)));
  if (std::exchange(stage_, Stage::kRunning) == Stage::kStarting &&
      std::ranges::any_of(actors_, &v1::ActorInfo::max_restarts)) {
    def_ = def;
    for (int i = 0; i < def_.actors_size(); ++i) {
      def_.mutable_actors(i)->Clear();
      def_.mutable_actors(i)->set_existing(actors_[i].name());
    }
    rewiring_thread_ = std::jthread(&GraphController::RewireAfterRestarts, this);
  }
  return deployment;
}

void GraphController::RewireAfterRestarts() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stage_ == Stage::kBroken || IsError(end_error_); });
    if (IsError(end_error_)) return;
    std::shared_ptr<Deployment> last = deployment_;
    const bool is_owner = last == owner_;
    lock.unlock();
    CarryTrace(*last);
    if (!is_owner) {
      last->Close();
      last->Join();
    }
    absl::Status status;
    try {
      status = Deploy(def_, NeverCancelled).status();
    } catch (const std::exception& error) {
      status = absl::ResourceExhaustedError(error.what());
    }
    last.reset();
    lock.lock();
    // A deployment is cancelled by what ends or breaks the graph, which needs no more saying.
    if (!status.ok() && !absl::IsCancelled(status))
      End(ToErrorValue(Within("cannot rewire graph " + Quote(name()), status)));
  }
}

absl::StatusOr<std::shared_ptr<client::Feeder>> GraphController::feeder() const {
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<client::Feeder> own = feeder_handle_->feeder()) return own;
  RETURN_IF_ERROR(ToStatus(end_error_));
  if (stage_ == Stage::kStarting)
    return absl::NotFoundError("graph " + Quote(name()) + " is still starting.");
  return BadArgument("graph ", Quote(name()),
                     " is fed by the client that compiled it. Publish a graph to share it.");
}

void GraphController::Attach(ControlSocket client) {
  const std::scoped_lock lock(mutex_);
  if (feeder_handle_->Attach(client)) return;
  client
      .Send("", IsError(end_error_)
                    ? end_error_
                    : ToErrorValue(BadArgument("graph ", Quote(name()), " has a feeder.")))
      .IgnoreError();
}

std::shared_ptr<Deployment> GraphController::observable_deployment() const {
  const std::scoped_lock lock(mutex_);
  const bool has_run = stage_ == Stage::kRunning || stage_ == Stage::kBroken;
  return has_run && plan_.options().counters() && !is_closed_ ? deployment_ : nullptr;
}

absl::StatusOr<v1::TraceResponse> GraphController::ClaimTrace(uint32_t tracer, bool stop) {
  if (!plan_.options().counters())
    return BadArgument("graph ", Quote(name()), " keeps no counters, so it cannot be traced.");
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return ToStatus(end_error_);
  if (tracer != tracer_ && Clock::now() < traced_until_)
    return absl::AlreadyExistsError("graph " + Quote(name()) + " is being traced already.");
  if (std::exchange(tracer_, tracer) != tracer) carried_.Clear();
  traced_until_ = stop ? Deadline() : Clock::now() + kTraceLease;
  return std::exchange(carried_, {});
}

void GraphController::CarryTrace(Deployment& deployment) {
  std::unique_lock lock(mutex_);
  if (Clock::now() >= traced_until_) return;
  lock.unlock();
  const std::vector<internal::Observation> observations = deployment.Collect(
      deployment.Observe(internal::Observe::TRACING_ON), Clock::now() + kObserverPatience,
      /*takes_events=*/true);
  lock.lock();
  for (const internal::Observation& each : observations) {
    carried_.mutable_events()->MergeFrom(each.trace().events());
    carried_.set_dropped(carried_.dropped() + each.trace().dropped());
  }
}

void GraphController::Relay(const internal::Limit& limit) {
  const std::scoped_lock lock(deployment_mutex_);
  if (deployment_->id() == limit.deployment()) deployment_->Relay(limit);
}

void GraphController::OnReport(uint32_t deployment, const internal::Report& report) {
  const std::scoped_lock lock(mutex_);
  // Reports from different threads may overtake each other.
  for (const auto& [index, actor] : report.actors()) {
    const v1::ActorInfo& known = actors_.at(index);
    if (known.state() != v1::STATE_FAILED && actor.restarts() >= known.restarts())
      actors_[index] = actor;
  }
  // What a deployment says after it has ended, the next will find out for itself.
  if (deployment != deployment_->id() || stage_ == Stage::kBroken) return;
  if (report.has_joined()) {
    feeder_handle_->NoteJoined();
  } else if (report.has_slow()) {
    slow_.insert(report.slow());
  } else if (report.has_caught_up()) {
    slow_.erase(report.caught_up());
  } else if (report.has_failure()) {
    End(ErrorFromProto(report.failure()));
  } else if (report.has_contested()) {
    contested_ = !IsError(end_error_) || contested_;
    End(PackError({ErrorCode::kCapacity, report.contested()}));
  } else if (report.has_death()) {
    const Value error = FailureError(plan_, report.death());
    report.death().is_restarting() ? Interrupt(error) : End(error);
  } else if (report.has_draining()) {
    BeginDrain(report.draining());
  } else if (report.has_loss()) {
    Lose(report.loss());
  }
}

void GraphController::Interrupt(const Value& error) {
  if (IsError(end_error_)) return;
  if (stage_ == Stage::kStarting || draining_ ||
      (stage_ == Stage::kRunning && !feeder_handle_->Suspend(error).ok()))
    return End(error);
  stage_ = Stage::kBroken;
  slow_.clear();
  deployment_->End(/*for_good=*/false);
  changed_.notify_all();
}

Value GraphController::DrainError() const {
  const internal::Report::Loss loss = draining_.value_or(internal::Report::Loss());
  if (loss.node() != plan_.client_node()) return FailureError(plan_, loss);
  return PackError({ErrorCode::kGraphClosed,
                    "graph " + Quote(name()) + " has ended, because its daemon is stopping."});
}

void GraphController::BeginDrain(const internal::Report::Loss& loss) {
  if (IsError(end_error_) || draining_) return;
  draining_ = loss;
  if (stage_ != Stage::kRunning || !feeder_handle_->Drain(DrainError()).ok()) FinishDrain();
}

void GraphController::FinishDrain() {
  if (!draining_) return;
  draining_->node() == plan_.client_node() ? End(DrainError()) : Lose(*draining_);
}

void GraphController::End(const Value& error) {
  if (IsError(end_error_)) return;
  end_error_ = error;
  feeder_handle_->Close(error);
  if (deployment_ != nullptr) deployment_->End(/*for_good=*/true);
  if (owner_ != deployment_) owner_->End(/*for_good=*/true);
  changed_.notify_all();
}

// The other nodes do not wait for a teardown to free the graph's actors.
void GraphController::Lose(const internal::Report::Loss& loss) {
  if (IsError(end_error_)) return;
  CloseDeployments();
  End(FailureError(plan_, loss));
  for (v1::ActorInfo& actor : actors_) {
    if (actor.node() != loss.node() || actor.node() == plan_.client_node()) continue;
    actor.set_state(v1::STATE_FAILED);
    actor.set_failure("its node was lost.");
  }
}

void GraphController::CloseDeployments() {
  is_closed_ = true;
  for (Deployment* deployment : {deployment_.get(), owner_.get()}) {
    if (deployment != nullptr) deployment->Close();
  }
}

void GraphController::TearDown(std::string_view why) {
  const std::scoped_lock lock(mutex_);
  End(PackError({ErrorCode::kGraphClosed,
                 absl::StrCat("graph ", Quote(name()), " was torn down", why, ".")}));
  CloseDeployments();
}

// Once it has ended, its deployments do not change.
void GraphController::Join() {
  std::call_once(joined_, [this] { rewiring_thread_ = {}; });
  for (Deployment* deployment : {deployment_.get(), owner_.get()}) {
    if (deployment != nullptr) deployment->Join();
  }
}

}  // namespace daglane::daemon
