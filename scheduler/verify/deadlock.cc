#include "scheduler/verify/deadlock.h"

#include <algorithm>
#include <numeric>
#include <vector>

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

}  // namespace

absl::Status ProveNoDeadlock(const v1::Plan& plan) { return Rehearsal(plan).Play(); }

}  // namespace daglane::scheduler
