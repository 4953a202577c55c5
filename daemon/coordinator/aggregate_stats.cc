#include "daemon/coordinator/aggregate_stats.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::daemon {
namespace {

using internal::Reading;
using scheduler::NameOf;
using Stats = v1::ActorStats;

class Reader {
 public:
  Reader(const v1::Plan& plan, std::span<const internal::Observation> observations)
      : plan_(plan), readings_(plan.actors_size() + 1) {
    for (const internal::Observation& observation : observations) {
      for (const Reading& reading : observation.readings())
        readings_.at(reading.actor() + 1) = &reading;
    }
  }

  v1::GraphStats Read() && {
    const Reading& feeder = readings_[0] != nullptr ? *readings_[0] : Reading::default_instance();
    stats_.set_submitted(feeder.submitted());
    stats_.set_finished(feeder.finished());
    stats_.set_failed_outputs(feeder.failed_outputs());
    if (plan_.has_steps()) stats_.set_open_requests(feeder.open_requests());
    *stats_.mutable_times() = feeder.times();
    stats_.set_clock_seconds(
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
    for (int actor = 0; actor < plan_.actors_size(); ++actor) {
      if (!plan_.programs(actor).steps().empty()) AddActor(actor);
    }
    AddChannels();
    FindHoldup();
    return std::move(stats_);
  }

 private:
  std::string Who(int actor) const {
    return actor == kClient ? "the client" : Quote(NameOf(plan_, actor));
  }

  void AddActor(int actor) {
    Stats& stats = *stats_.add_actors();
    stats.set_name(NameOf(plan_, actor));
    stats.set_node(scheduler::NodeOf(plan_, actor));
    stats.set_doing("on a node that does not answer");
    const Reading* reading = readings_[actor + 1];
    if (reading == nullptr) return;
    stats.set_executions(reading->finished());
    stats.set_busy_seconds(reading->busy_seconds());
    *stats.mutable_times() = reading->times();
    stats.set_batches(reading->batches());
    stats.set_batched(reading->batched());
    stats.set_skipped(reading->skipped());
    const bool is_idle = reading->activity() == Stats::ACTIVITY_RECEIVING &&
                         std::max(reading->finished(), stats_.finished()) >= stats_.submitted();
    stats.set_activity(is_idle ? Stats::ACTIVITY_IDLE : reading->activity());
    stats.set_doing(is_idle ? "idle" : Doing(*reading));
    if (!reading->waiting().empty())
      absl::StrAppend(stats.mutable_doing(), ", whose ", reading->waiting());
    stats.set_seconds(reading->seconds());
  }

  // The subject comes from a worker's memory, which its actor could have overwritten.
  std::string Doing(const Reading& reading) const {
    const Stats::Activity activity = reading.activity();
    const int subject = reading.subject();
    if (activity == Stats::ACTIVITY_STOPPED) return "stopped by a signal or a debugger";
    if (activity == Stats::ACTIVITY_ELSEWHERE) {
      return subject == 0 ? "running an ordinary call of " + Quote(reading.method())
                          : "running a task of another graph";
    }
    const bool of_task = activity == Stats::ACTIVITY_RUNNING || activity == Stats::ACTIVITY_MEETING;
    if (subject < 0 || subject >= (of_task ? plan_.tasks_size() : plan_.channels_size())) return "";
    if (of_task) {
      return (activity == Stats::ACTIVITY_RUNNING ? "running "
                                                  : "waiting for the other ranks of ") +
             Quote(plan_.tasks(subject).name());
    }
    const v1::Channel& channel = plan_.channels(subject);
    const v1::PlannedValue& value = plan_.values(channel.value());
    if (value.origin() == v1::PlannedValue::ORIGIN_START) return "waiting for its turn";
    if (activity == Stats::ACTIVITY_RECEIVING)
      return absl::StrCat("waiting for ", Quote(value.name()), " from ", Who(channel.writer()));
    return absl::StrCat("waiting to send ", Quote(value.name()), " to ",
                        channel.readers_size() == 1 ? Who(channel.readers(0)) : "its readers");
  }

  void AddChannels() {
    std::vector<const Reading::ChannelCounters*> written(plan_.channels_size());
    std::vector<uint64_t> read(plan_.channels_size(), ~uint64_t{0});
    for (const Reading* reading : readings_) {
      if (reading == nullptr) continue;
      for (const Reading::ChannelCounters& channel_counters : reading->channel_ends()) {
        if (channel_counters.writes()) written.at(channel_counters.channel()) = &channel_counters;
        if (!channel_counters.writes())
          read.at(channel_counters.channel()) =
              std::min(read[channel_counters.channel()], channel_counters.values());
      }
    }
    for (int index = 0; index < plan_.channels_size(); ++index) {
      const v1::Channel& channel = plan_.channels(index);
      const v1::PlannedValue& value = plan_.values(channel.value());
      if (written[index] == nullptr || value.origin() >= v1::PlannedValue::ORIGIN_START) continue;
      v1::ChannelStats& stats = *stats_.add_channels();
      stats.set_channel(index);
      stats.set_value(value.name());
      stats.set_writer(NameOf(plan_, channel.writer()));
      for (const int reader : channel.readers()) stats.add_readers(NameOf(plan_, reader));
      stats.set_values(written[index]->values());
      stats.set_bytes(written[index]->bytes());
      // The ends are read one after the other, while they move on.
      stats.set_queued(std::min<uint64_t>(stats.values() - std::min(read[index], stats.values()),
                                          plan_.options().max_inflight()));
      stats.set_depth(channel.depth());
    }
  }

  // How surely an actor that is behind is the cause, rather than waiting for it.
  static int Blame(const Stats& actor) {
    switch (actor.activity()) {
      case Stats::ACTIVITY_UNSPECIFIED:
      case Stats::ACTIVITY_STOPPED:
        return 4;
      case Stats::ACTIVITY_RUNNING:
        return 3;
      case Stats::ACTIVITY_ELSEWHERE:
        return 2;
      default:
        return actor.activity() == Stats::ACTIVITY_SENDING ? 1 : 0;
    }
  }

  void FindHoldup() {
    const auto& actors = stats_.actors();
    if (actors.empty() || stats_.finished() == stats_.submitted()) return;
    const auto slowest = std::ranges::min_element(actors, {}, [&](const Stats& actor) {
      return std::tuple(plan_.is_serving() ? 0 : actor.executions(), -Blame(actor),
                        -actor.seconds());
    });
    const uint64_t execution = std::max(slowest->executions(), stats_.finished());
    // Where executions overtake each other, the counts do not say which is the oldest.
    if (plan_.is_serving() ? Blame(*slowest) == 0 : execution >= stats_.submitted()) return;
    stats_.set_holdup(
        absl::StrCat(plan_.is_serving() ? "an execution" : absl::StrCat("execution ", execution),
                     " waits for actor ", Quote(slowest->name()), " (node ",
                     Printable(slowest->node()), "), which is ", slowest->doing(),
                     slowest->activity() == Stats::ACTIVITY_UNSPECIFIED
                         ? ""
                         : absl::StrFormat(" (for %.3g s)", slowest->seconds()),
                     "."));
  }

  const v1::Plan& plan_;
  // The feeder's, and then each actor's.
  std::vector<const Reading*> readings_;
  v1::GraphStats stats_;
};

}  // namespace

v1::GraphStats StatsOf(const v1::Plan& plan, std::span<const internal::Observation> observations) {
  return Reader(plan, observations).Read();
}

}  // namespace daglane::daemon
