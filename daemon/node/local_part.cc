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
  // This thread may be the line watch's own, so the part's thread vacates.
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
  command.set_uninstall(graph_);
  for (const WorkerPtr& worker : installed_) worker->Send(command);
  if (cut && lines_ != nullptr) lines_->Cut();
}

void LocalPart::Run() {
  while (std::optional<internal::Order> order = orders_.Pop()) {
    if (order->has_observe()) {
      report_(Observe(order->observe()));
    } else if (order->has_limit()) {
      if (instruments_) instruments_->Impose(order->limit());
    } else if (const absl::StatusOr<Answer> answer = ended_ ? CallCancelled() : Obey(*order);
               ended_) {
      Vacate();
    } else if (answer.ok()) {
      internal::Report report;
      *report.mutable_answer() = *answer;
      report_(report);
    } else {
      report_(Explain(answer.status()));
    }
  }
  Vacate();
  allowance_.reset();
  host_.actors().Stop(declared_);
  files_.reset();
  host_.Evict(*this);
}

// Frees what only a running graph needs. The panel stays, for the end of a trace.
void LocalPart::Vacate() {
  booking_.reset();
  if (ended_for_good_ && allowance_ != nullptr) allowance_->Forfeit();
  std::unique_lock lock(mutex_);
  const std::unique_ptr<LineWatch> dropped = std::move(lines_);
  lock.unlock();
}

internal::Report LocalPart::Observe(const internal::Observe& order) {
  internal::Report report;
  if (instruments_) *report.mutable_observation() = instruments_->Observe(order, Workers());
  report.mutable_observation()->set_serial(order.serial());
  return report;
}

internal::Report LocalPart::Explain(const absl::Status& failure) const {
  internal::Report report;
  // A worker's death fails its commands before the news of it comes.
  for (const Seat& seat : seats_) {
    if (seat.occupant->worker() == seat.worker) continue;
    (*report.mutable_actors())[seat.actor] = seat.occupant->Describe();
    report.mutable_death()->set_actor(seat.actor);
    report.mutable_death()->set_cause("it is being restarted.");
    report.mutable_death()->set_is_restarting(true);
  }
  if (report.has_death()) return report;
  if (!absl::IsOutOfRange(failure)) return FailureOf(ToErrorValue(failure));
  report.set_contested(failure.message());
  return report;
}

std::vector<WorkerPtr> LocalPart::Workers() const {
  std::vector<WorkerPtr> workers(seats_.size());
  std::ranges::transform(seats_, workers.begin(), &Seat::worker);
  return workers;
}

absl::StatusOr<LocalPart::Answer> LocalPart::Obey(internal::Order& order) try {
  if (order.has_install()) return Install();
  if (order.has_introduce()) {
    RETURN_IF_ERROR(Introduce(order.introduce()));
    return Answer();
  }
  layout_ = std::move(*order.mutable_start());
  RETURN_IF_ERROR(host_.Admit(*this, layout_));
  allowance_ = host_.AllowanceOf(layout_.instance());
  ASSIGN_OR_RETURN(files_, host_.files().Find(layout_.files()));
  RETURN_IF_ERROR(Spawn());
  Book();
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
  for (const internal::Layout::Member& member : layout_.members()) {
    if (!member.def().has_existing()) requests.push_back({member.def(), member.placement()});
  }
  absl::Status spawned = host_.actors().Start(requests, echo_, files_, declared_);
  std::vector<Seat> seats;
  for (auto next = declared_.begin(); const internal::Layout::Member& member : layout_.members()) {
    const absl::StatusOr<ActorPtr> actor =
        member.def().has_existing()
            ? host_.actors().Find(member.def().existing(), member.instance())
        : next == declared_.end() ? absl::StatusOr<ActorPtr>(spawned)
                                  : *next++;
    if (!actor.ok()) return AtActor(member.actor(), actor.status());
    seats.push_back({member.actor(), *actor, (*actor)->worker()});
  }
  const std::scoped_lock lock(mutex_);
  graph_ = layout_.graph();
  seats_ = std::move(seats);
  return spawned;
}

absl::Status LocalPart::AwaitConstructors() {
  // Constructors run side by side. A worker whose constructor fails exits, which cuts the wait
  // short.
  const Cancelled interrupted = [this] {
    const std::scoped_lock lock(mutex_);
    return ended_ || early_death_;
  };
  for (const Seat& seat : seats_) {
    if (!AwaitReply(seat.worker->constructed(), interrupted).ok()) break;
  }
  for (int i = 0; i < layout_.members_size(); ++i) {
    const Reply& reply = seats_[i].worker->constructed();
    if (reply.wait_for(Clock::duration()) != std::future_status::ready || !IsError(reply.get()))
      continue;
    // Its worker is exiting, and only then is it known whether another takes its place.
    if (seats_[i].occupant->Describe().restarts() != 0)
      AwaitReply(seats_[i].worker->Send({}), cut_short_).IgnoreError();
    // An actor that was made apart from this graph has simply died, as far as the graph is
    // concerned.
    const absl::Status failure = ToStatus(reply.get());
    return layout_.members(i).def().has_existing() ? absl::AbortedError(failure.message())
                                                   : AtActor(seats_[i].actor, failure);
  }
  std::unique_lock lock(mutex_);
  constructing_ = false;
  lock.unlock();
  if (early_death_) report_(*early_death_);
  return absl::OkStatus();
}

void LocalPart::ReportActors() {
  internal::Report report;
  for (const Seat& seat : seats_)
    (*report.mutable_actors())[seat.actor] = seat.occupant->Describe();
  report_(report);
}

// No node dials until every part has answered `start`, and so has booked.
void LocalPart::Book() {
  std::set<LineId> wanted;
  for (const auto& [index, channel] : layout_.channels()) {
    if (channel.dial().empty())
      std::ranges::copy(LinesOf(layout_, index), std::inserter(wanted, wanted.end()));
  }
  if (!wanted.empty() && host_.data_port() != nullptr)
    booking_.emplace(*host_.data_port(), graph_, layout_.secret(), std::move(wanted));
}

absl::StatusOr<Lines> LocalPart::Connect() {
  // By node and address.
  std::map<std::pair<std::string, std::string>, std::vector<LineId>> calls;
  for (const auto& [index, channel] : layout_.channels()) {
    if (!channel.dial().empty())
      std::ranges::copy(LinesOf(layout_, index),
                        std::back_inserter(calls[{channel.far_node(), channel.dial()}]));
  }
  Lines lines;
  for (const auto& [callee, wanted] : calls) {
    absl::StatusOr<Lines> made =
        Dial(callee.second, wanted, layout_.secret(), host_.peer_timeout(), cut_short_);
    if (!made.ok()) {
      return Within(absl::StrCat("node ", Quote(host_.node().name()),
                                 " cannot connect to the data port of node ", Quote(callee.first),
                                 " at ", callee.second),
                    made.status());
    }
    lines.merge(*made);
  }
  if (booking_) {
    ASSIGN_OR_RETURN(Lines answered, booking_->Await(cut_short_));
    lines.merge(answered);
    booking_.reset();
  }
  return lines;
}

absl::Status LocalPart::Watch(Lines lines) {
  if (lines.empty()) return absl::OkStatus();
  std::map<int, std::string> far_nodes;
  for (const auto& [line, socket] : lines) {
    const internal::Layout::Channel& channel = layout_.channels().at(line.channel);
    far_nodes[line.channel] = channel.far_node();
    if (!channel.written_here()) EndWhenSilent(socket.get(), host_.peer_timeout());
  }
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(
      lines_,
      LineWatch::Start(std::move(lines), [this, far_nodes = std::move(far_nodes)](LineId line) {
        if (!ended_)
          report_(LossOf(far_nodes.at(line.channel),
                         "its connection to node " + Quote(host_.node().name()) + " broke."));
      }));
  return absl::OkStatus();
}

absl::StatusOr<LocalPart::Answer> LocalPart::Install() {
  ASSIGN_OR_RETURN(Lines lines, Connect());
  const std::vector<WorkerPtr> workers = Workers();
  ASSIGN_OR_RETURN(const Account account, allowance_->Renew());
  ASSIGN_OR_RETURN(WiredPart wired, Wire(layout_, workers, lines, client_, account));
  ASSIGN_OR_RETURN(instruments_, Instruments::Fit(layout_, account, wired));
  RETURN_IF_ERROR(Watch(std::move(lines)));
  internal::Layout layout = std::exchange(layout_, {});

  // Each actor, its reply, and the communicators whose invitations that may hold.
  std::vector<std::tuple<int, Reply, std::vector<int>>> replies;
  for (int i = 0; i < layout.members_size(); ++i) {
    internal::Command command;
    internal::Install& install = *command.mutable_install() =
        std::move(*layout.mutable_members(i)->mutable_install());
    if (install.program().steps().empty() && install.ranks().empty()) continue;
    *install.mutable_wiring() = std::move(wired.members[i].wiring);
    std::vector<int> communicators(install.ranks_size());
    std::ranges::transform(install.ranks(), communicators.begin(), &internal::Rank::communicator);
    const std::scoped_lock lock(mutex_);
    if (ended_) return CallCancelled();
    replies.emplace_back(seats_[i].actor,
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
  if (!ended_ && layout.has_feeder()) feeder_ = std::move(wired.feeder);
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
  const auto seat =
      std::ranges::find(seats_, &worker, [](const Seat& each) { return each.worker.get(); });
  if (seat == seats_.end()) return;
  internal::Report report;
  (*report.mutable_actors())[seat->actor] = seat->occupant->Describe();
  internal::Report::Death& news = *report.mutable_death();
  news.set_actor(seat->actor);
  news.set_cause(ToUtf8(death.cause));
  news.set_is_restarting(death.is_replaced);
  news.set_last_output(death.last_output);
  if (death.activity.graph == graph_) news.set_task(death.activity.task);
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
  *report.mutable_draining() = LossOf(host_.node().name(), "its daemon is stopping.").loss();
  report_(report);
}

void LocalPart::OnShutdown() { report_(LossOf(host_.node().name(), "its daemon is stopping.")); }

}  // namespace daglane::daemon
