#include "daemon/coordinator/graph_controller.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "daemon/coordinator/failure_errors.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::daemon {

RunningGraph::RunningGraph(Identity identity, v1::Plan plan)
    : identity_(std::move(identity)), plan_(std::move(plan)), actors_(plan_.actors_size()) {
  Outpost::Listener listener{std::bind_front(&RunningGraph::Relay, this), [this] {
                               const std::scoped_lock lock(mutex_);
                               FinishDrain();
                             }};
  outpost_ = identity_.sequence != nullptr
                 ? MakeOwnOutpost(plan_, identity_.sequence, std::move(listener))
                 : MakeClientOutpost(std::move(listener));
}

RunningGraph::~RunningGraph() {
  TearDown("");
  Join();
}

v1::GraphInfo RunningGraph::Describe() const {
  v1::GraphInfo info;
  info.set_name(name());
  info.set_instance(instance());
  info.set_node(plan_.client_node());
  info.set_published(session() == nullptr);
  const std::scoped_lock lock(mutex_);
  info.set_state(IsError(ending_)             ? v1::STATE_FAILED
                 : stage_ == Stage::kRunning  ? v1::STATE_RUNNING
                 : stage_ == Stage::kStarting ? v1::STATE_STARTING
                                              : v1::STATE_RESTARTING);
  info.set_failure(ToStatus(ending_).message());
  if (info.state() == v1::STATE_RESTARTING) info.set_holdup(RestartHoldup());
  for (const v1::ActorInfo& actor : actors_) {
    if (!actor.name().empty()) *info.add_actors() = actor;
  }
  return info;
}

std::string RunningGraph::RestartHoldup() const {
  auto waits_for = [](const v1::ActorInfo& actor, std::string_view doing) {
    return absl::StrCat("it waits for actor ", Quote(actor.name()), " (node ",
                        Printable(actor.node()), ") to ", doing);
  };
  const auto reborn = std::ranges::find(actors_, v1::STATE_RESTARTING, &v1::ActorInfo::state);
  if (reborn != actors_.end()) return waits_for(*reborn, "be constructed again.");
  return slow_.empty() ? "its channels are being made again."
                       : waits_for(actors_.at(*slow_.begin()), "finish the method that it is in.");
}

absl::Status RunningGraph::Start(const v1::GraphDef& def, const std::string& files, Host& host,
                                 Survey& survey, const Cancelled& cancelled) {
  base_ = {.host = &host, .session = session()};
  for (const Peer* peer : survey.Reached()) {
    if (std::ranges::count(plan_.actors(), peer->name(), &v1::Placement::node) != 0)
      base_.peers.emplace(peer->name(), *peer);
  }
  ASSIGN_OR_RETURN(base_.doorbell, Doorbell::Create());
  common_.set_name(name());
  common_.set_instance(instance());
  common_.set_files(files);
  common_.set_sequence(identity_.sequence != nullptr ? survey.own_id() : session()->id());
  *common_.mutable_options() = plan_.options();

  const absl::StatusOr<std::shared_ptr<Crew>> crew = Deploy(def, cancelled);
  // Constants and weights have passed through here, and no execution will need that much again.
  TrimObjectPool();
  // The ranks join in the feeder's first turn. A client that attaches waits for that itself.
  absl::Status status =
      !crew.ok() || identity_.sequence == nullptr ? crew.status() : (*crew)->AwaitJoined(cancelled);
  const std::scoped_lock lock(mutex_);
  if (contested_) return absl::OutOfRangeError(ToStatus(ending_).message());
  if (IsError(ending_)) return ToStatus(ending_);
  // Once it has run, a crew that has ended is merely being replaced.
  return stage_ == Stage::kStarting || cancelled() ? status : absl::OkStatus();
}

std::vector<NodeLayout> RunningGraph::LayOutAnew(const v1::GraphDef& def) const {
  internal::Layout common = common_;
  common.set_graph(RandomNumber());
  common.set_secret(BytesOf(RandomBytes()));
  std::vector<NodeLayout> layouts = LayOut(def, plan_, common, [&](std::string_view node) {
    return base_.peers.find(node)->second.DataAddress();
  });
  for (NodeLayout& each : layouts) {
    for (internal::Layout::Member& member : *each.layout.mutable_members())
      member.set_instance(actors_[member.actor()].instance());
  }
  return layouts;
}

absl::StatusOr<std::shared_ptr<Crew>> RunningGraph::Deploy(const v1::GraphDef& def,
                                                           const Cancelled& cancelled) {
  // Under the lock, so that a teardown either sees the crew or prevents it.
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(ToStatus(ending_));
  std::vector<NodeLayout> layouts = LayOutAnew(def);
  const Reporter listener =
      std::bind_front(&RunningGraph::OnReport, this, layouts[0].layout.graph());
  auto crew = std::make_shared<Crew>(std::move(layouts), base_, listener);
  if (owner_ == nullptr) owner_ = crew;
  if (stage_ == Stage::kBroken) stage_ = Stage::kRewiring;
  {
    const std::scoped_lock relaying(crew_mutex_);
    crew_ = crew;
  }
  lock.unlock();

  const bool needs_introduction =
      !plan_.communicators().empty() ||
      std::ranges::any_of(plan_.channels(), scheduler::IsSplit, &v1::Channel::transport);
  ASSIGN_OR_RETURN(WiredPart::Process ends, crew->Start(needs_introduction, cancelled));
  CarryTrace(*crew);

  lock.lock();
  if (IsError(ending_) || stage_ == Stage::kBroken) return CallCancelled();
  RETURN_IF_ERROR(outpost_->Connect(crew->id(), std::move(ends)));
  if (std::exchange(stage_, Stage::kRunning) == Stage::kStarting &&
      std::ranges::any_of(actors_, &v1::ActorInfo::max_restarts)) {
    def_ = def;
    for (int i = 0; i < def_.actors_size(); ++i) {
      def_.mutable_actors(i)->Clear();
      def_.mutable_actors(i)->set_existing(actors_[i].name());
    }
    mender_ = std::jthread(&RunningGraph::Mend, this);
  }
  return crew;
}

void RunningGraph::Mend() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stage_ == Stage::kBroken || IsError(ending_); });
    if (IsError(ending_)) return;
    std::shared_ptr<Crew> last = crew_;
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
    // A crew is cancelled by what ends or breaks the graph, which needs no more saying.
    if (!status.ok() && !absl::IsCancelled(status))
      End(ToErrorValue(Within("cannot rewire graph " + Quote(name()), status)));
  }
}

absl::StatusOr<std::shared_ptr<client::Feeder>> RunningGraph::feeder() const {
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<client::Feeder> own = outpost_->feeder()) return own;
  RETURN_IF_ERROR(ToStatus(ending_));
  if (stage_ == Stage::kStarting)
    return absl::NotFoundError("graph " + Quote(name()) + " is still starting.");
  return BadArgument("graph ", Quote(name()),
                     " is fed by the client that compiled it. Publish a graph to share it.");
}

void RunningGraph::Attach(Link client) {
  const std::scoped_lock lock(mutex_);
  if (outpost_->Attach(client)) return;
  client
      .Send("", IsError(ending_)
                    ? ending_
                    : ToErrorValue(BadArgument("graph ", Quote(name()), " has a feeder.")))
      .IgnoreError();
}

std::shared_ptr<Crew> RunningGraph::metered_crew() const {
  const std::scoped_lock lock(mutex_);
  const bool has_run = stage_ == Stage::kRunning || stage_ == Stage::kBroken;
  return has_run && plan_.options().counters() && !is_closed_ ? crew_ : nullptr;
}

absl::StatusOr<v1::TraceResponse> RunningGraph::ClaimTrace(uint32_t tracer, bool stop) {
  if (!plan_.options().counters())
    return BadArgument("graph ", Quote(name()), " keeps no counters, so it cannot be traced.");
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return ToStatus(ending_);
  if (tracer != tracer_ && Clock::now() < traced_until_)
    return absl::AlreadyExistsError("graph " + Quote(name()) + " is being traced already.");
  if (std::exchange(tracer_, tracer) != tracer) carried_.Clear();
  traced_until_ = stop ? Deadline() : Clock::now() + kTraceLease;
  return std::exchange(carried_, {});
}

void RunningGraph::CarryTrace(Crew& crew) {
  std::unique_lock lock(mutex_);
  if (Clock::now() >= traced_until_) return;
  lock.unlock();
  const std::vector<internal::Observation> observations =
      crew.Collect(crew.Observe(internal::Observe::TRACING_ON), Clock::now() + kObserverPatience,
                   /*takes_events=*/true);
  lock.lock();
  for (const internal::Observation& each : observations) {
    carried_.mutable_events()->MergeFrom(each.trace().events());
    carried_.set_dropped(carried_.dropped() + each.trace().dropped());
  }
}

void RunningGraph::Relay(const internal::Limit& limit) {
  const std::scoped_lock lock(crew_mutex_);
  if (crew_->id() == limit.graph()) crew_->Relay(limit);
}

void RunningGraph::OnReport(uint32_t crew, const internal::Report& report) {
  const std::scoped_lock lock(mutex_);
  // Reports from different threads may overtake each other.
  for (const auto& [index, actor] : report.actors()) {
    const v1::ActorInfo& known = actors_.at(index);
    if (known.state() != v1::STATE_FAILED && actor.restarts() >= known.restarts())
      actors_[index] = actor;
  }
  // What a crew says after it has ended, the next will find out for itself.
  if (crew != crew_->id() || stage_ == Stage::kBroken) return;
  if (report.has_joined()) {
    outpost_->NoteJoined();
  } else if (report.has_slow()) {
    slow_.insert(report.slow());
  } else if (report.has_caught_up()) {
    slow_.erase(report.caught_up());
  } else if (report.has_failure()) {
    End(ErrorFromProto(report.failure()));
  } else if (report.has_contested()) {
    contested_ = !IsError(ending_) || contested_;
    End(PackError({ErrorCode::kCapacity, report.contested()}));
  } else if (report.has_death()) {
    const Value error = EndingOf(plan_, report.death());
    report.death().is_restarting() ? Interrupt(error) : End(error);
  } else if (report.has_draining()) {
    BeginDrain(report.draining());
  } else if (report.has_loss()) {
    Lose(report.loss());
  }
}

void RunningGraph::Interrupt(const Value& error) {
  if (IsError(ending_)) return;
  if (stage_ == Stage::kStarting || draining_ ||
      (stage_ == Stage::kRunning && !outpost_->Suspend(error).ok()))
    return End(error);
  stage_ = Stage::kBroken;
  slow_.clear();
  crew_->End(/*for_good=*/false);
  changed_.notify_all();
}

Value RunningGraph::DrainError() const {
  const internal::Report::Loss loss = draining_.value_or(internal::Report::Loss());
  if (loss.node() != plan_.client_node()) return EndingOf(plan_, loss);
  return PackError({ErrorCode::kGraphClosed,
                    "graph " + Quote(name()) + " has ended, because its daemon is stopping."});
}

void RunningGraph::BeginDrain(const internal::Report::Loss& loss) {
  if (IsError(ending_) || draining_) return;
  draining_ = loss;
  if (stage_ != Stage::kRunning || !outpost_->Drain(DrainError()).ok()) FinishDrain();
}

void RunningGraph::FinishDrain() {
  if (!draining_) return;
  draining_->node() == plan_.client_node() ? End(DrainError()) : Lose(*draining_);
}

void RunningGraph::End(const Value& error) {
  if (IsError(ending_)) return;
  ending_ = error;
  outpost_->Close(error);
  if (crew_ != nullptr) crew_->End(/*for_good=*/true);
  if (owner_ != crew_) owner_->End(/*for_good=*/true);
  changed_.notify_all();
}

// The other nodes do not wait for a teardown to free the graph's actors.
void RunningGraph::Lose(const internal::Report::Loss& loss) {
  if (IsError(ending_)) return;
  CloseCrews();
  End(EndingOf(plan_, loss));
  for (v1::ActorInfo& actor : actors_) {
    if (actor.node() != loss.node() || actor.node() == plan_.client_node()) continue;
    actor.set_state(v1::STATE_FAILED);
    actor.set_failure("its node was lost.");
  }
}

void RunningGraph::CloseCrews() {
  is_closed_ = true;
  for (Crew* crew : {crew_.get(), owner_.get()}) {
    if (crew != nullptr) crew->Close();
  }
}

void RunningGraph::TearDown(std::string_view why) {
  const std::scoped_lock lock(mutex_);
  End(PackError({ErrorCode::kGraphClosed,
                 absl::StrCat("graph ", Quote(name()), " was torn down", why, ".")}));
  CloseCrews();
}

// Once it has ended, its crews do not change.
void RunningGraph::Join() {
  std::call_once(joined_, [this] { mender_ = {}; });
  for (Crew* crew : {crew_.get(), owner_.get()}) {
    if (crew != nullptr) crew->Join();
  }
}

}  // namespace daglane::daemon
