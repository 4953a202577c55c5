#include "daemon/node/local_part.h"

#include <algorithm>

#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

// An actor that takes longer than this over its program is in some method, and `describe` says so.
constexpr std::chrono::milliseconds kSlowInstall(20);

// Gives an error from starting an actor the path of its ActorDef.
absl::Status AtActor(int index, const absl::Status& status) {
  if (status.ok()) return status;
  // A BadGraph from a worker starts with a field of the ActorDef.
  return {status.code(),
          absl::StrCat(ItemPath("actors", index), absl::IsFailedPrecondition(status) ? "." : ": ",
                       status.message())};
}

// All that Install needs, made on the pool since reserving memory and copying constants take long.
struct Installation {
  struct Command {
    // A position among the node plan's members.
    int member;
    OutgoingFrame frame;
    // The communicators whose invitations the reply may hold.
    std::vector<int> communicators;
  };

  static absl::StatusOr<Installation> Prepare(internal::NodePlan& node_plan, WiredPart wired,
                                              const Account& account) {
    ASSIGN_OR_RETURN(CounterReader counters, CounterReader::Create(node_plan, account, wired));
    Installation installation{std::move(counters), std::move(wired.feeder)};
    for (int i = 0; i < node_plan.members_size(); ++i) {
      internal::Command command;
      internal::Install& install = *command.mutable_install() =
          std::move(*node_plan.mutable_members(i)->mutable_install());
      if (install.program().steps().empty() && install.ranks().empty()) continue;
      *install.mutable_wiring() = std::move(wired.members[i].wiring);
      std::vector<int> communicators(install.ranks_size());
      std::ranges::transform(install.ranks(), communicators.begin(), &internal::Rank::communicator);
      installation.commands.emplace_back(
          i,
          OutgoingFrame(command.SerializeAsString(), {}, std::move(wired.members[i].descriptors)),
          std::move(communicators));
    }
    return installation;
  }

  CounterReader counter_reader;
  WiredPart::Process feeder_ends;
  std::deque<Command> commands;
};

}  // namespace

LocalPart::~LocalPart() {
  Close();
  resources_.Unregister(deployment_, *this);
}

void LocalPart::Send(internal::Order order) {
  if (order.has_observe()) {
    Observe(order.observe());
  } else if (order.has_limit()) {
    if (counter_reader_) counter_reader_->SetDeadline(order.limit());
  } else if (order.has_end()) {
    End();
    if (order.end().for_good() && reservation_ != nullptr) reservation_->Release();
  } else if (ended_) {
    return;
  } else if (order.has_start()) {
    current_order_.Spawn(CarryOut(Start(std::move(*order.mutable_start()))));
  } else if (order.has_install()) {
    current_order_.Spawn(CarryOut(Install()));
  } else {
    current_order_.Spawn(CarryOut(Introduce(order.introduce())));
  }
}

// After an `end`, the workers close their sockets as they finish with them. Without one, a node has
// been lost, and a worker may be waiting for it.
void LocalPart::Close() {
  if (connections_) connections_->Cut();
  End();
  reservation_.reset();
  resources_.actors().Stop(declared_);
  // The actors keep the files for as long as they need them.
  if (files_ != nullptr) releasing_.Spawn(ReleaseFiles());
}

Async<> LocalPart::ReleaseFiles() {
  files_released_.emplace();
  co_await resources_.threads().pool().Release(std::move(files_));
  files_released_->Set(true);
}

Async<> LocalPart::Join() {
  co_await resources_.actors().AwaitRemoved(declared_);
  if (files_released_) co_await files_released_->Wait();
}

void LocalPart::End() {
  if (std::exchange(ended_, true)) return;
  current_order_.Cancel();
  connections_.reset();
  node_plan_.reset();
  feeder_ends_ = {};
  for (const WorkerPtr& worker : installed_) worker->Uninstall(deployment_);
}

void LocalPart::Observe(const internal::Observe& order) {
  internal::Report report;
  if (counter_reader_) *report.mutable_observation() = counter_reader_->Observe(order, Workers());
  report.mutable_observation()->set_serial(order.serial());
  report_(std::move(report));
}

std::vector<WorkerPtr> LocalPart::Workers() const {
  std::vector<WorkerPtr> workers(local_actors_.size());
  std::ranges::transform(local_actors_, workers.begin(), &LocalActor::worker);
  return workers;
}

Async<> LocalPart::CarryOut(Async<absl::StatusOr<Answer>> order) {
  const absl::StatusOr<Answer> answer = co_await CatchExceptions(std::move(order));
  internal::Report report;
  if (answer.ok()) *report.mutable_answer() = *answer;
  report_(answer.ok() ? report : Explain(answer.status()));
}

internal::Report LocalPart::Explain(const absl::Status& failure) const {
  internal::Report report;
  // The order may have failed only because an actor is being restarted.
  for (const LocalActor& local_actor : local_actors_) {
    if (local_actor.supervised->worker() == local_actor.worker) continue;
    (*report.mutable_actors())[local_actor.actor] = local_actor.supervised->Describe();
    report.mutable_death()->set_actor(local_actor.actor);
    report.mutable_death()->set_cause("it is being restarted.");
    report.mutable_death()->set_is_restarting(true);
  }
  if (report.has_death()) return report;
  if (!absl::IsOutOfRange(failure)) return FailureOf(ToErrorValue(failure));
  report.set_contested(failure.message());
  return report;
}

Async<absl::StatusOr<LocalPart::Answer>> LocalPart::Start(internal::NodePlan node_plan) {
  deployment_ = node_plan.deployment();
  node_plan_ = std::make_shared<internal::NodePlan>(std::move(node_plan));
  CO_RETURN_IF_ERROR(resources_.Register(*this, *node_plan_));
  reservation_ = resources_.ReservationOf(node_plan_->instance(), node_plan_->version());
  CO_ASSIGN_OR_RETURN(files_, co_await resources_.FindFiles(node_plan_->files()));
  CO_RETURN_IF_ERROR(co_await LaunchActors());
  connections_.emplace(resources_, *node_plan_, report_);
  ReportActors();
  CO_RETURN_IF_ERROR(co_await AwaitConstructors());
  ReportActors();
  co_return Answer();
}

// The workers are started one at a time, so that other graphs' workers get their turns between.
Async<absl::Status> LocalPart::LaunchActors() {
  std::vector<SupervisedActor::Options> requests;
  for (internal::NodePlan::Member& member : *node_plan_->mutable_members()) {
    if (member.def().has_existing()) continue;
    requests.push_back({std::shared_ptr<const v1::ActorDef>(member.release_def()),
                        member.placement(), echo_, files_, member.instance()});
  }
  const absl::Status admitted = co_await resources_.actors().Admit(std::move(requests), declared_);
  auto next = declared_.begin();
  for (const internal::NodePlan::Member& member : node_plan_->members()) {
    absl::StatusOr<ActorPtr> actor;
    if (member.def().has_existing()) {
      actor = resources_.actors().Find(member.def().existing(), member.instance());
    } else if (next == declared_.end()) {
      actor = admitted;
    } else {
      actor = *next++;
      CO_RETURN_IF_ERROR(AtActor(member.actor(), co_await (*actor)->Launch()));
    }
    if (!actor.ok()) co_return AtActor(member.actor(), actor.status());
    local_actors_.push_back({member.actor(), *actor, (*actor)->worker()});
  }
  co_return admitted;
}

Async<absl::Status> LocalPart::AwaitConstructors() {
  // Constructors run side by side. A worker whose constructor fails exits, which cuts the wait
  // short.
  bool is_over = false;
  auto await_each = [&]() -> Async<> {
    for (const LocalActor& local_actor : local_actors_) {
      const Reply& reply = local_actor.worker->constructed();
      co_await reply.Wait();
      if (IsError(reply.value())) break;
    }
    is_over = true;
    construction_changed_.NotifyAll();
  };
  AsyncScope waiting;
  waiting.Spawn(await_each());
  co_await construction_changed_.Until([&] { return is_over || early_death_; });

  for (int i = 0; i < node_plan_->members_size(); ++i) {
    const LocalActor& local_actor = local_actors_[i];
    const Reply& reply = local_actor.worker->constructed();
    if (!reply.ready() || !IsError(reply.value())) continue;
    // Its worker is exiting, and only then is it known whether another takes its place.
    if (local_actor.supervised->Describe().restarts() != 0) {
      const Reply unanswerable = local_actor.worker->Send(internal::Command());
      co_await unanswerable.Wait();
    }
    // An actor that was made apart from this graph has simply died, as far as the graph is
    // concerned.
    const absl::Status failure = ToStatus(reply.value());
    co_return node_plan_->members(i).def().has_existing() ? absl::AbortedError(failure.message())
                                                          : AtActor(local_actor.actor, failure);
  }
  constructing_ = false;
  if (early_death_) report_(*early_death_);
  co_return absl::OkStatus();
}

void LocalPart::ReportActors() {
  internal::Report report;
  for (const LocalActor& local_actor : local_actors_)
    (*report.mutable_actors())[local_actor.actor] = local_actor.supervised->Describe();
  report_(std::move(report));
}

Async<absl::StatusOr<LocalPart::Answer>> LocalPart::Install() {
  if (!connections_ || node_plan_ == nullptr) co_return BadArgument("the part has not started.");
  CO_ASSIGN_OR_RETURN(std::shared_ptr<const DataConnections> connections,
                      co_await connections_->Connect(*node_plan_));
  CO_ASSIGN_OR_RETURN(const Account account, reservation_->Renew());
  std::vector<std::shared_ptr<Doorbell>> doorbells;
  doorbells.reserve(local_actors_.size());
  for (const LocalActor& local_actor : local_actors_)
    doorbells.push_back(local_actor.worker->doorbell());
  auto prepare = [node_plan = std::move(node_plan_), doorbells, feeder = feeder_doorbell_,
                  connections = std::move(connections), account]() -> absl::StatusOr<Installation> {
    ASSIGN_OR_RETURN(WiredPart wired, Wire(*node_plan, doorbells, *connections, feeder, account));
    return Installation::Prepare(*node_plan, std::move(wired), account);
  };
  CO_ASSIGN_OR_RETURN(Installation installation,
                      co_await resources_.threads().pool().Run(std::move(prepare)));
  counter_reader_ = std::move(installation.counter_reader);

  std::vector<Reply> replies;
  for (Installation::Command& command : installation.commands) {
    installed_.push_back(local_actors_[command.member].worker);
    replies.push_back(installed_.back()->Send(std::move(command.frame)));
  }
  Answer answer;
  for (size_t i = 0; i < replies.size(); ++i) {
    const Installation::Command& command = installation.commands[i];
    CO_RETURN_IF_ERROR(co_await AwaitInstalled(local_actors_[command.member].actor, replies[i]));
    for (size_t rank = 0; rank < command.communicators.size(); ++rank) {
      if (const Value& invitation = replies[i].value()[rank]; !invitation.is_null())
        (*answer.mutable_invitations())[command.communicators[rank]] = invitation.AsBytes();
    }
  }
  if (feeder_doorbell_ != nullptr) feeder_ends_ = std::move(installation.feeder_ends);
  co_return answer;
}

Async<absl::Status> LocalPart::AwaitInstalled(int actor, const Reply& reply) {
  const bool is_prompt = co_await reply.Wait(Clock::now() + kSlowInstall);
  if (!is_prompt) {
    internal::Report report;
    report.set_slow(actor);
    report_(report);
    co_await reply.Wait();
    report.set_caught_up(actor);
    report_(report);
  }
  co_return ToStatus(reply.value());
}

Async<absl::StatusOr<LocalPart::Answer>> LocalPart::Introduce(internal::Introduce introduction) {
  internal::Command command;
  *command.mutable_introduce() = std::move(introduction);
  std::vector<Reply> replies;
  replies.reserve(installed_.size());
  for (const WorkerPtr& worker : installed_) replies.push_back(worker->Send(command));
  for (const Reply& reply : replies) {
    co_await reply.Wait();
    CO_RETURN_IF_ERROR(ToStatus(reply.value()));
  }
  co_return Answer();
}

void LocalPart::OnDeath(const WorkerProcess& worker, const Death& death) {
  const auto local_actor = std::ranges::find(
      local_actors_, &worker, [](const LocalActor& each) { return each.worker.get(); });
  if (local_actor == local_actors_.end()) return;
  internal::Report report;
  (*report.mutable_actors())[local_actor->actor] = local_actor->supervised->Describe();
  internal::Report::Death& reported = *report.mutable_death();
  reported.set_actor(local_actor->actor);
  reported.set_cause(ToUtf8(death.cause));
  reported.set_is_restarting(death.is_replaced);
  reported.set_last_output(death.last_output);
  if (death.activity.deployment == deployment_) reported.set_task(death.activity.task);
  if (!constructing_ || ended_) return report_(std::move(report));
  if (!early_death_) early_death_ = std::move(report);
  construction_changed_.NotifyAll();
}

void LocalPart::OnNotice(const Value& value) {
  internal::Report joined;
  joined.mutable_joined();
  report_(IsError(value) ? FailureOf(value) : joined);
}

void LocalPart::OnDrain() {
  internal::Report report;
  *report.mutable_draining() = LossOf(resources_.node().name(), "its daemon is stopping.").loss();
  report_(std::move(report));
}

void LocalPart::OnShutdown() {
  report_(LossOf(resources_.node().name(), "its daemon is stopping."));
}

}  // namespace daglane::daemon
