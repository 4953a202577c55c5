#include "client/format/stats_format.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/base/text_table.h"
#include "core/value/list_of.h"

namespace daglane::client {
namespace {

// The upper end of the bucket that has that share of the new durations at or below it.
std::optional<double> Quantile(const v1::Histogram& now, const v1::Histogram& before,
                               double share) {
  std::map<double, double> counts;
  double total = 0;
  for (const auto& [histogram, sign] : {std::pair(&now, 1.0), std::pair(&before, -1.0)}) {
    for (const v1::Histogram::Bucket& bucket : histogram->buckets()) {
      counts[bucket.seconds()] += sign * static_cast<double>(bucket.count());
      total += sign * static_cast<double>(bucket.count());
    }
  }
  for (double seen = 0; const auto& [seconds, count] : counts) {
    seen += count;
    if (count > 0 && seen >= share * total) return seconds;
  }
  return std::nullopt;
}

std::string Time(std::optional<double> seconds) {
  if (!seconds) return "-";
  if (*seconds < 1e-3) return absl::StrFormat("%.3g us", *seconds * 1e6);
  return *seconds < 1 ? absl::StrFormat("%.3g ms", *seconds * 1e3)
                      : absl::StrFormat("%.1f s", *seconds);
}

Value OrNull(std::optional<double> number) { return number ? Value(*number) : Value(); }

// The mean size of the batches since `then`.
std::optional<double> BatchSize(const v1::ActorStats& now, const v1::ActorStats& then) {
  if (now.batches() <= then.batches()) return std::nullopt;
  return static_cast<double>(now.batched() - then.batched()) /
         static_cast<double>(now.batches() - then.batches());
}

// Two readings of a graph, or one.
class Span {
 public:
  Span(const v1::GraphStats& now, const v1::GraphStats* before)
      : before_(before != nullptr ? *before : v1::GraphStats::default_instance()),
        seconds_(before != nullptr ? std::optional(now.clock_seconds() - before->clock_seconds())
                                   : std::nullopt) {}

  const v1::GraphStats& before() const { return before_; }
  const v1::ActorStats& actor(int i) const {
    return seconds_ ? before_.actors(i) : v1::ActorStats::default_instance();
  }
  const v1::ChannelStats& channel(int i) const {
    return seconds_ ? before_.channels(i) : v1::ChannelStats::default_instance();
  }

  template <class Number>
  std::optional<double> Rate(Number now, Number then) const {
    if (!seconds_) return std::nullopt;
    return static_cast<double>(now - std::min(now, then)) / *seconds_;
  }

  std::string Count(uint64_t now, uint64_t then) const {
    const std::optional<double> rate = Rate(now, then);
    return rate ? absl::StrFormat("%.*f/s", *rate < 100 ? 1 : 0, *rate) : absl::StrCat(now);
  }
  std::string Bytes(uint64_t now, uint64_t then) const {
    const std::optional<double> rate = Rate(now, then);
    return rate ? FormatBytes(static_cast<uint64_t>(*rate)) + "/s" : FormatBytes(now);
  }
  std::string Busy(double now, double then) const {
    const std::optional<double> share = Rate(now, then);
    return share ? absl::StrFormat("%.0f%%", std::min(*share, 1.0) * 100) : Time(now);
  }

 private:
  const v1::GraphStats& before_;
  std::optional<double> seconds_;
};

}  // namespace

std::string_view StateName(v1::State state) {
  constexpr std::array kNames = {"unknown", "starting", "running", "failed", "restarting"};
  return kNames[v1::State_IsValid(state) ? state : 0];
}

bool Continues(const v1::GraphStats& now, const v1::GraphStats& before) {
  return now.submitted() >= before.submitted() && now.actors_size() == before.actors_size() &&
         now.channels_size() == before.channels_size();
}

std::string FormatStats(const v1::GraphStats& now, const v1::GraphStats* before) {
  const Span span(now, before);
  std::vector<Row> actors = {{"ACTOR", "NODE", "EXECUTIONS", "P50", "P99", "BUSY", "FOR", "DOING"}};
  // Two more columns appear once a graph has batched or skipped anything.
  const bool serves = std::ranges::any_of(now.actors(), [](const v1::ActorStats& actor) {
    return actor.batches() + actor.skipped() != 0;
  });
  if (serves) actors[0].insert(actors[0].begin() + 3, {"BATCH", "SKIPPED"});
  for (int i = 0; const v1::ActorStats& actor : now.actors()) {
    const v1::ActorStats& then = span.actor(i++);
    actors.push_back({actor.name(), actor.node(), span.Count(actor.executions(), then.executions()),
                      Time(Quantile(actor.times(), then.times(), 0.5)),
                      Time(Quantile(actor.times(), then.times(), 0.99)),
                      span.Busy(actor.busy_seconds(), then.busy_seconds()), Time(actor.seconds()),
                      actor.doing()});
    if (!serves) continue;
    const std::optional<double> batch = BatchSize(actor, then);
    actors.back().insert(actors.back().begin() + 3, {batch ? absl::StrFormat("%.1f", *batch) : "-",
                                                     span.Count(actor.skipped(), then.skipped())});
  }
  std::vector<Row> channels = {{"CHANNEL", "FROM", "TO", "VALUES", "BYTES", "QUEUED"}};
  for (int i = 0; const v1::ChannelStats& channel : now.channels()) {
    const v1::ChannelStats& then = span.channel(i++);
    channels.push_back({channel.value(), channel.writer(), absl::StrJoin(channel.readers(), ", "),
                        span.Count(channel.values(), then.values()),
                        span.Bytes(channel.bytes(), then.bytes()),
                        absl::StrCat(channel.queued(), " of ", channel.depth())});
  }
  const v1::GraphStats& then = span.before();
  return absl::StrCat(
      "Executions: ", span.Count(now.finished(), then.finished()), " finished, ",
      now.submitted() - now.finished(), " in flight, p50 ",
      Time(Quantile(now.times(), then.times(), 0.5)), ", p99 ",
      Time(Quantile(now.times(), then.times(), 0.99)),
      "; failed outputs: ", span.Count(now.failed_outputs(), then.failed_outputs()),
      now.has_open_requests() ? absl::StrCat("; open requests: ", now.open_requests()) : "", "\n",
      now.holdup().empty() ? "" : "Now " + now.holdup() + "\n", FormatTable(actors, "  "),
      FormatTable(channels, "  "));
}

Value StatsToValue(const v1::GraphStats& now, const v1::GraphStats* before) {
  const Span span(now, before);
  auto actor = [&](int i) {
    const v1::ActorStats& each = now.actors(i);
    const v1::ActorStats& then = span.actor(i);
    constexpr std::array kActivities = {"unknown", "idle",    "running",   "receiving",
                                        "sending", "meeting", "elsewhere", "stopped"};
    return Value::Map(
        {{"name", each.name()},
         {"node", each.node()},
         {"executions", each.executions()},
         {"rate", OrNull(span.Rate(each.executions(), then.executions()))},
         {"p50", OrNull(Quantile(each.times(), then.times(), 0.5))},
         {"p99", OrNull(Quantile(each.times(), then.times(), 0.99))},
         {"busy_seconds", each.busy_seconds()},
         {"busy_share", OrNull(span.Rate(each.busy_seconds(), then.busy_seconds()))},
         {"activity",
          kActivities[v1::ActorStats::Activity_IsValid(each.activity()) ? each.activity() : 0]},
         {"batch_size", OrNull(BatchSize(each, then))},
         {"skipped", each.skipped()},
         {"doing", each.doing()},
         {"seconds", each.seconds()}});
  };
  auto channel = [&](int i) {
    const v1::ChannelStats& each = now.channels(i);
    return Value::Map({{"value", each.value()},
                       {"writer", each.writer()},
                       {"readers", ListOf(each.readers())},
                       {"values", each.values()},
                       {"bytes", each.bytes()},
                       {"byte_rate", OrNull(span.Rate(each.bytes(), span.channel(i).bytes()))},
                       {"queued", each.queued()},
                       {"depth", each.depth()}});
  };
  const v1::GraphStats& then = span.before();
  return Value::Map(
      {{"submitted", now.submitted()},
       {"finished", now.finished()},
       {"failed_outputs", now.failed_outputs()},
       {"rate", OrNull(span.Rate(now.finished(), then.finished()))},
       {"p50", OrNull(Quantile(now.times(), then.times(), 0.5))},
       {"p99", OrNull(Quantile(now.times(), then.times(), 0.99))},
       {"open_requests", now.has_open_requests() ? Value(now.open_requests()) : Value()},
       {"holdup", now.holdup()},
       {"actors", ListOf(std::views::iota(0, now.actors_size()), actor)},
       {"channels", ListOf(std::views::iota(0, now.channels_size()), channel)}});
}

}  // namespace daglane::client
