#include "scheduler/verify/deadlock.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::scheduler {
namespace {

class Rehearsal {
 public:
  explicit Rehearsal(const v1::Plan& plan)
      : plan_(plan),
        cursors_(plan.actors_size() + 1),
        sent_(plan.channels_size()),
        runnable_(plan.actors_size() + 1) {
    std::iota(runnable_.begin(), runnable_.end(), kClient);
  }

  absl::Status Play() {
    while (!runnable_.empty()) {
      const int actor = runnable_.back();
      runnable_.pop_back();
      while (const v1::Step* step = Next(actor)) {
        if (!TryStep(actor, *step)) break;
        ++cursors_[actor + 1];
      }
    }
    for (int actor = kClient; actor < plan_.actors_size(); ++actor) {
      if (Next(actor) != nullptr) return SpellOutCircle(actor);
    }
    return absl::OkStatus();
  }

 private:
  // Null once the program has finished.
  const v1::Step* Next(int actor) const {
    const auto& steps = ProgramOf(plan_, actor).steps();
    return cursors_[actor + 1] < steps.size() ? &steps[cursors_[actor + 1]] : nullptr;
  }

  const google::protobuf::RepeatedField<int>& RanksOf(const v1::Meeting& meeting) const {
    return plan_.communicators(meeting.communicator()).actors();
  }

  bool IsAt(int actor, const v1::Meeting& meeting) const {
    const v1::Step* step = Next(actor);
    if (step == nullptr || !step->has_run()) return false;
    const v1::PlannedTask& task = plan_.tasks(step->run());
    return task.has_meeting() && task.meeting().number() == meeting.number();
  }

  bool TryMeeting(int actor, const v1::Meeting& meeting) {
    if (!std::ranges::all_of(RanksOf(meeting), [&](int rank) { return IsAt(rank, meeting); }))
      return false;
    for (const int rank : RanksOf(meeting)) {
      if (rank == actor) continue;
      ++cursors_[rank + 1];
      runnable_.push_back(rank);
    }
    return true;
  }

  bool TryStep(int actor, const v1::Step& step) {
    if (step.has_run()) {
      const v1::PlannedTask& task = plan_.tasks(step.run());
      return !task.has_meeting() || TryMeeting(actor, task.meeting());
    }
    const int index = ChannelOf(step);
    const v1::Channel& channel = plan_.channels(index);
    if (IsRendezvous(channel.transport())) {
      const int peer = Awaited(step);
      const v1::Step* other = Next(peer);
      if (other == nullptr || other->has_run() || ChannelOf(*other) != index) {
        return false;
      }
      ++cursors_[peer + 1];
      runnable_.push_back(peer);
      return true;
    }
    if (step.has_receive()) return sent_[index];
    sent_[index] = true;
    runnable_.insert(runnable_.end(), channel.readers().begin(), channel.readers().end());
    return true;
  }

  // The actor at the other end of a send or receive, or one that has not come to a meeting.
  int Awaited(const v1::Step& step) const {
    if (step.has_run()) {
      const v1::Meeting& meeting = plan_.tasks(step.run()).meeting();
      return *std::ranges::find_if_not(RanksOf(meeting),
                                       [&](int rank) { return IsAt(rank, meeting); });
    }
    return step.has_send() ? plan_.channels(step.send()).readers(0)
                           : plan_.channels(step.receive()).writer();
  }

  std::string Describe(const v1::Step& step) const {
    if (step.has_run()) return "run " + Quote(plan_.tasks(step.run()).name()) + " with ";
    const std::string value = Quote(plan_.values(plan_.channels(ChannelOf(step)).value()).name());
    return step.has_send() ? "send " + value + " to " : "receive " + value + " from ";
  }

  // Whoever a stuck actor waits for is stuck too, so following them leads into a circle.
  absl::Status SpellOutCircle(int actor) const {
    for (absl::flat_hash_set<int> seen; seen.insert(actor).second;) actor = Awaited(*Next(actor));
    std::string text = "the plan can deadlock: " + Quote(NameOf(plan_, actor));
    int waiter = actor;
    do {
      const v1::Step& step = *Next(waiter);
      waiter = Awaited(step);
      absl::StrAppend(&text, " waits to ", Describe(step), Quote(NameOf(plan_, waiter)),
                      waiter == actor ? "" : ", which");
    } while (waiter != actor);
    return absl::InternalError(text);
  }

  const v1::Plan& plan_;
  // Each actor's next step, after the client's.
  std::vector<int> cursors_;
  std::vector<bool> sent_;
  std::vector<int> runnable_;
};

class HazardFinder {
 public:
  explicit HazardFinder(const v1::Plan& plan)
      : plan_(plan), groups_(plan.actors_size(), kNone), stages_(plan.actors_size()) {
    std::iota(stages_.begin(), stages_.end(), 0);
  }

  std::optional<Hazard> Find() {
    for (const v1::PlannedTask& task : plan_.tasks()) {
      if (!task.has_meeting()) continue;
      const int communicator = task.meeting().communicator();
      const int before = std::exchange(groups_[task.actor()], communicator);
      if (before != kNone && before != communicator) {
        return Hazard{task.results(0), Who(task.actor()) +
                                           " is a rank of two different groups. List the same "
                                           "actors, in the same order, in all of its collectives."};
      }
      stages_[task.actor()] = plan_.communicators(communicator).actors(0);
      has_meetings_ = true;
    }
    std::vector<int> senders(plan_.actors_size());
    std::vector<int> receivers(plan_.actors_size());
    for (const v1::Channel& channel : plan_.channels()) {
      if (!IsRendezvous(channel.transport())) continue;
      const int reader = channel.readers(0);
      if (channel.transport() == v1::TRANSPORT_SUPPLIED)
        return About(channel, "a communicator of your own blocks its actors.");
      if (++receivers[reader] > 1)
        return About(channel, Who(reader) + " receives two values over NCCL." + kJoinThem);
      if (++senders[channel.writer()] > 1 && has_meetings_)
        return About(channel,
                     Who(channel.writer()) + " has two NCCL edges to send on." + kJoinThem);
      if (Reaches(stages_[reader], stages_[channel.writer()]))
        return About(channel,
                     "the NCCL edges lead back to " + Who(channel.writer()) + " or its group.");
      next_stages_[stages_[channel.writer()]].push_back(stages_[reader]);
    }
    return std::nullopt;
  }

 private:
  static constexpr int kNone = -1;
  static constexpr const char* kJoinThem = " Return them as one value, or use fewer such edges.";

  std::string Who(int actor) const { return "actor " + Quote(NameOf(plan_, actor)); }

  Hazard About(const v1::Channel& channel, const std::string& cause) const {
    return {channel.value(), absl::StrCat(cause, " The transport 'shm' is safe for ",
                                          Quote(plan_.values(channel.value()).name()), ".")};
  }

  bool Reaches(int from, int to) {
    absl::flat_hash_set<int> seen = {from};
    for (std::vector<int> unvisited = {from}; !unvisited.empty();) {
      const int stage = unvisited.back();
      unvisited.pop_back();
      for (const int next : next_stages_[stage]) {
        if (seen.insert(next).second) unvisited.push_back(next);
      }
    }
    return seen.contains(to);
  }

  const v1::Plan& plan_;
  // By actor: the communicator of its meetings, and the first rank of that or else the actor
  // itself.
  std::vector<int> groups_;
  std::vector<int> stages_;
  absl::flat_hash_map<int, std::vector<int>> next_stages_;
  bool has_meetings_ = false;
};

}  // namespace

absl::Status ProveNoDeadlock(const v1::Plan& plan) {
  if (const std::optional<Hazard> hazard = FindServingHazard(plan))
    return absl::InternalError("the plan can deadlock: " + hazard->cause);
  return Rehearsal(plan).Play();
}

std::optional<Hazard> FindServingHazard(const v1::Plan& plan) {
  return plan.is_serving() ? HazardFinder(plan).Find() : std::nullopt;
}

}  // namespace daglane::scheduler
