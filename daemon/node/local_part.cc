#include "daemon/node/local_part.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "daemon/data/dialer.h"

namespace daglane::daemon {
namespace {

// Gives an error from starting an actor the path of its ActorDef.
absl::Status AtActor(int index, const absl::Status& status) {
  if (status.ok()) return status;
  // A BadGraph from a worker starts with a field of the ActorDef.
  return {status.code(),
          absl::StrCat(ItemPath("actors", index), absl::IsFailedPrecondition(status) ? "." : ": ",
                       status.message())};
}

}  // namespace

LocalPart::~LocalPart() {
  Close();
  Join();
}

void LocalPart::Send(internal::Order order) {
  if (!order.has_end()) return orders_.Push(std::move(order));
  if (order.end().for_good()) ended_for_good_ = true;
  End(/*cut=*/false);
  // This thread may be the connection monitor's own, so the part's thread releases the resources.
  orders_.Push({});
}

void LocalPart::Close() {
  End(/*cut=*/true);
  orders_.Close();
}

void LocalPart::Join() {
  std::call_once(joined_, [this] { thread_.join(); });
}

std::optional<WiredPart::Process> LocalPart::TakeFeeder() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(feeder_, std::nullopt);
}

// After an `end`, the workers close their sockets as they finish with them. Without one, a node has
// been lost, and a worker may be waiting for it.
void LocalPart::End(bool cut) {
  const std::scoped_lock lock(mutex_);
  if (ended_.exchange(true)) return;
  feeder_.reset();
  internal::Command command;
  command.set_uninstall(deployment_);
  for (const WorkerPtr& worker : installed_) worker->Send(command);
  if (cut && monitor_ != nullptr) monitor_->Cut();
}

void LocalPart::Run() {
  while (std::optional<internal::Order> order = orders_.Pop()) {
    if (order->has_observe()) {
      report_(Observe(order->observe()));
    } else if (order->has_limit()) {
      if (counter_reader_) counter_reader_->SetDeadline(order->limit());
    } else if (const absl::StatusOr<Answer> answer = ended_ ? CallCancelled() : HandleOrder(*order);
               ended_) {
      ReleaseResources();
    } else if (answer.ok()) {
      internal::Report report;
      *report.mutable_answer() = *answer;
      report_(report);
    } else {
      report_(Explain(answer.status()));
    }
  }
  ReleaseResources();
  reservation_.reset();
  resources_.actors().Stop(declared_);
  files_.reset();
  resources_.Unregister(*this);
}

// Frees what only a running graph needs. The shared counters stay, for the end of a trace.
void LocalPart::ReleaseResources() {
  expectation_.reset();
  if (ended_for_good_ && reservation_ != nullptr) reservation_->Release();
  std::unique_lock lock(mutex_);
  const std::unique_ptr<ConnectionMonitor> dropped = std::move(monitor_);
  lock.unlock();
}

internal::Report LocalPart::Observe(const internal::Observe& order) {
  internal::Report report;
  if (counter_reader_) *report.mutable_observation() = counter_reader_->Observe(order, Workers());
  report.mutable_observation()->set_serial(order.serial());
  return report;
}

internal::Report LocalPart::Explain(const absl::Status& failure) const {
  internal::Report report;
  // A worker's death fails its commands before it is reported.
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

std::vector<WorkerPtr> LocalPart::Workers() const {
  std::vector<WorkerPtr> workers(local_actors_.size());
  std::ranges::transform(local_actors_, workers.begin(), &LocalActor::worker);
  return workers;
}

absl::StatusOr<LocalPart::Answer> LocalPart::HandleOrder(internal::Order& order) try {
  if (order.has_install()) return Install();
  if (order.has_introduce()) {
    RETURN_IF_ERROR(Introduce(order.introduce()));
    return Answer();
  }
  node_plan_ = std::move(*order.mutable_start());
  RETURN_IF_ERROR(resources_.Register(*this, node_plan_));
  reservation_ = resources_.ReservationOf(node_plan_.instance());
  ASSIGN_OR_RETURN(files_, resources_.files().Find(node_plan_.files()));
  RETURN_IF_ERROR(Spawn());
  ExpectConnections();
  ReportActors();
  RETURN_IF_ERROR(AwaitConstructors());
  ReportActors();
  return Answer();
} catch (const std::exception& error) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon could not start this: ", error.what()));
}

absl::Status LocalPart::Spawn() {
  std::vector<ActorTable::Request> requests;
  for (const internal::NodePlan::Member& member : node_plan_.members()) {
    if (!member.def().has_existing()) requests.push_back({member.def(), member.placement()});
  }
  absl::Status spawned = resources_.actors().Start(requests, echo_, files_, declared_);
  std::vector<LocalActor> local_actors;
  for (auto next = declared_.begin();
       const internal::NodePlan::Member& member : node_plan_.members()) {
    const absl::StatusOr<ActorPtr> actor =
        member.def().has_existing()
            ? resources_.actors().Find(member.def().existing(), member.instance())
        : next == declared_.end() ? absl::StatusOr<ActorPtr>(spawned)
                                  : *next++;
    if (!actor.ok()) return AtActor(member.actor(), actor.status());
    local_actors.push_back({member.actor(), *actor, (*actor)->worker()});
  }
  const std::scoped_lock lock(mutex_);
  deployment_ = node_plan_.deployment();
  local_actors_ = std::move(local_actors);
  return spawned;
}

absl::Status LocalPart::AwaitConstructors() {
  // Constructors run side by side. A worker whose constructor fails exits, which cuts the wait
  // short.
  const Cancelled interrupted = [this] {
    const std::scoped_lock lock(mutex_);
    return ended_ || early_death_;
  };
  for (const LocalActor& local_actor : local_actors_) {
    if (!AwaitReply(local_actor.worker->constructed(), interrupted).ok()) break;
  }
  for (int i = 0; i < node_plan_.members_size(); ++i) {
    const Reply& reply = local_actors_[i].worker->constructed();
    if (reply.wait_for(Clock::duration()) != std::future_status::ready || !IsError(reply.get()))
      continue;
    // Its worker is exiting, and only then is it known whether another takes its place.
    if (local_actors_[i].supervised->Describe().restarts() != 0)
      AwaitReply(local_actors_[i].worker->Send({}), cut_short_).IgnoreError();
    // An actor that was made apart from this graph has simply died, as far as the graph is
    // concerned.
    const absl::Status failure = ToStatus(reply.get());
    return node_plan_.members(i).def().has_existing() ? absl::AbortedError(failure.message())
                                                      : AtActor(local_actors_[i].actor, failure);
  }
  std::unique_lock lock(mutex_);
  constructing_ = false;
  lock.unlock();
  if (early_death_) report_(*early_death_);
  return absl::OkStatus();
}

void LocalPart::ReportActors() {
  internal::Report report;
  for (const LocalActor& local_actor : local_actors_)
    (*report.mutable_actors())[local_actor.actor] = local_actor.supervised->Describe();
  report_(report);
}

// No node dials until every part has answered `start`, and so expects its connections.
void LocalPart::ExpectConnections() {
  std::set<ConnectionId> wanted;
  for (const auto& [index, channel] : node_plan_.channels()) {
    if (channel.dial().empty())
      std::ranges::copy(ConnectionsOf(node_plan_, index), std::inserter(wanted, wanted.end()));
  }
  if (!wanted.empty() && resources_.data_listener() != nullptr)
    expectation_.emplace(*resources_.data_listener(), deployment_, node_plan_.secret(),
                         std::move(wanted));
}

absl::StatusOr<DataConnections> LocalPart::Connect() {
  // By node and address.
  std::map<std::pair<std::string, std::string>, std::vector<ConnectionId>> calls;
  for (const auto& [index, channel] : node_plan_.channels()) {
    if (!channel.dial().empty())
      std::ranges::copy(ConnectionsOf(node_plan_, index),
                        std::back_inserter(calls[{channel.far_node(), channel.dial()}]));
  }
  DataConnections connections;
  for (const auto& [callee, wanted] : calls) {
    absl::StatusOr<DataConnections> made =
        Dial(callee.second, wanted, node_plan_.secret(), resources_.peer_timeout(), cut_short_);
    if (!made.ok()) {
      return Within(absl::StrCat("node ", Quote(resources_.node().name()),
                                 " cannot connect to the data port of node ", Quote(callee.first),
                                 " at ", callee.second),
                    made.status());
    }
    connections.merge(*made);
  }
  if (expectation_) {
    ASSIGN_OR_RETURN(DataConnections answered, expectation_->Await(cut_short_));
    connections.merge(answered);
    expectation_.reset();
  }
  return connections;
}

absl::Status LocalPart::Watch(DataConnections connections) {
  if (connections.empty()) return absl::OkStatus();
  std::map<int, std::string> far_nodes;
  for (const auto& [connection_id, socket] : connections) {
    const internal::NodePlan::Channel& channel = node_plan_.channels().at(connection_id.channel);
    far_nodes[connection_id.channel] = channel.far_node();
    if (!channel.written_here()) EndWhenSilent(socket.get(), resources_.peer_timeout());
  }
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(
      monitor_,
      ConnectionMonitor::Start(std::move(connections), [this, far_nodes = std::move(far_nodes)](
                                                           ConnectionId connection_id) {
        if (!ended_)
          report_(LossOf(far_nodes.at(connection_id.channel),
                         "its connection to node " + Quote(resources_.node().name()) + " broke."));
      }));
  return absl::OkStatus();
}

absl::StatusOr<LocalPart::Answer> LocalPart::Install() {
  ASSIGN_OR_RETURN(DataConnections connections, Connect());
  const std::vector<WorkerPtr> workers = Workers();
  ASSIGN_OR_RETURN(const Account account, reservation_->Renew());
  ASSIGN_OR_RETURN(WiredPart wired, Wire(node_plan_, workers, connections, client_, account));
  ASSIGN_OR_RETURN(counter_reader_, CounterReader::Create(node_plan_, account, wired));
  RETURN_IF_ERROR(Watch(std::move(connections)));
  internal::NodePlan node_plan = std::exchange(node_plan_, {});

  // Each actor, its reply, and the communicators whose invitations that may hold.
  std::vector<std::tuple<int, Reply, std::vector<int>>> replies;
  for (int i = 0; i < node_plan.members_size(); ++i) {
    internal::Command command;
    internal::Install& install = *command.mutable_install() =
        std::move(*node_plan.mutable_members(i)->mutable_install());
    if (install.program().steps().empty() && install.ranks().empty()) continue;
    *install.mutable_wiring() = std::move(wired.members[i].wiring);
    std::vector<int> communicators(install.ranks_size());
    std::ranges::transform(install.ranks(), communicators.begin(), &internal::Rank::communicator);
    const std::scoped_lock lock(mutex_);
    if (ended_) return CallCancelled();
    replies.emplace_back(local_actors_[i].actor,
                         workers[i]->Send(command, {}, std::move(wired.members[i].descriptors)),
                         std::move(communicators));
    installed_.push_back(workers[i]);
  }
  Answer answer;
  for (const auto& [actor, reply, communicators] : replies) {
    RETURN_IF_ERROR(AwaitInstalled(actor, reply));
    for (size_t i = 0; i < communicators.size(); ++i) {
      if (const Value& invitation = reply.get()[i]; !invitation.is_null())
        (*answer.mutable_invitations())[communicators[i]] = invitation.AsBytes();
    }
  }
  const std::scoped_lock lock(mutex_);
  if (!ended_ && node_plan.has_feeder()) feeder_ = std::move(wired.feeder);
  return answer;
}

absl::Status LocalPart::AwaitInstalled(int actor, const Reply& reply) {
  if (reply.wait_for(kCancelCheck) == std::future_status::ready) return ToStatus(reply.get());
  internal::Report report;
  report.set_slow(actor);
  report_(report);
  RETURN_IF_ERROR(AwaitReply(reply, cut_short_));
  report.set_caught_up(actor);
  report_(report);
  return absl::OkStatus();
}

absl::Status LocalPart::Introduce(const internal::Introduce& introduction) {
  internal::Command command;
  *command.mutable_introduce() = introduction;
  std::vector<Reply> replies(installed_.size());
  std::ranges::transform(installed_, replies.begin(),
                         [&](const WorkerPtr& worker) { return worker->Send(command); });
  for (const Reply& reply : replies) RETURN_IF_ERROR(AwaitReply(reply, cut_short_));
  return absl::OkStatus();
}

void LocalPart::OnDeath(const WorkerProcess& worker, const Death& death) {
  std::unique_lock lock(mutex_);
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
  if (constructing_) {
    if (!early_death_) early_death_ = std::move(report);
    return;
  }
  lock.unlock();
  report_(report);
}

void LocalPart::OnNotice(const Value& value) {
  internal::Report joined;
  joined.mutable_joined();
  report_(IsError(value) ? FailureOf(value) : joined);
}

void LocalPart::OnDrain() {
  internal::Report report;
  *report.mutable_draining() = LossOf(resources_.node().name(), "its daemon is stopping.").loss();
  report_(report);
}

void LocalPart::OnShutdown() {
  report_(LossOf(resources_.node().name(), "its daemon is stopping."));
}

}  // namespace daglane::daemon
