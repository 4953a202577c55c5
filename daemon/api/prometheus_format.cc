#include "daemon/api/prometheus_format.h"

#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace daglane::daemon {
namespace {

std::string Label(std::string_view name, std::string_view value) {
  return absl::StrCat(name, "=\"",
                      absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}),
                      "\"");
}

// Keeps each metric's samples together, as the format requires.
class Page {
 public:
  template <class Number>
  void Add(std::string_view name, std::string_view help, std::string_view labels, Number value) {
    absl::StrAppendFormat(&Family(name, name.ends_with("_total") ? "counter" : "gauge", help),
                          "daglane_%s{%s} %.15g\n", name, labels, static_cast<double>(value));
  }

  // The bounds are powers of four nanoseconds, from 1 µs to 69 s, at which finer buckets end too.
  void AddTimes(std::string_view name, std::string_view help, std::string_view labels,
                const v1::Histogram& times) {
    std::string& text = Family(name, "histogram", help);
    auto count_to = [&](double bound) {
      uint64_t count = 0;
      for (const v1::Histogram::Bucket& bucket : times.buckets())
        count += bucket.seconds() <= bound ? bucket.count() : 0;
      return count;
    };
    for (int power = 10; power <= 36; power += 2) {
      const double bound = static_cast<double>(int64_t{1} << power) / 1e9;
      absl::StrAppendFormat(&text, "daglane_%s_bucket{%s,le=\"%.12g\"} %d\n", name, labels, bound,
                            count_to(bound));
    }
    absl::StrAppendFormat(
        &text,
        "daglane_%1$s_bucket{%2$s,le=\"+Inf\"} %3$d\ndaglane_%1$s_count{%2$s} %3$d\n"
        "daglane_%1$s_sum{%2$s} %4$.15g\n",
        name, labels, count_to(HUGE_VAL), times.total_seconds());
  }

  std::string Text() const {
    std::string text;
    for (const auto& [name, family] : families_) text += family;
    return text;
  }

 private:
  std::string& Family(std::string_view name, std::string_view type, std::string_view help) {
    std::string& text = families_[name];
    if (text.empty())
      text =
          absl::StrFormat("# HELP daglane_%1$s %2$s\n# TYPE daglane_%1$s %3$s\n", name, help, type);
    return text;
  }

  std::map<std::string_view, std::string> families_;
};

void AddStats(const std::string& graph, const v1::GraphStats& stats, Page& page) {
  page.Add("executions_submitted_total", "Executions that have started.", graph, stats.submitted());
  page.Add("executions_finished_total", "Executions whose outputs have all been taken in.", graph,
           stats.finished());
  page.Add("failed_outputs_total", "Outputs that were errors.", graph, stats.failed_outputs());
  page.AddTimes("execution_seconds", "From submitting to the last output, for a sample.", graph,
                stats.times());
  for (const v1::ActorStats& actor : stats.actors()) {
    if (actor.activity() == v1::ActorStats::ACTIVITY_UNSPECIFIED) continue;
    const std::string labels = graph + "," + Label("actor", actor.name());
    page.Add("actor_executions_total", "Executions that an actor has finished.", labels,
             actor.executions());
    page.Add("actor_busy_seconds_total", "Time in the graph's tasks.", labels,
             actor.busy_seconds());
    page.Add("actor_running_seconds", "How long the current task has run, or 0.", labels,
             actor.activity() == v1::ActorStats::ACTIVITY_RUNNING ? actor.seconds() : 0);
    page.AddTimes("actor_work_seconds", "An actor's time in one execution, for a sample.", labels,
                  actor.times());
  }
  for (const v1::ChannelStats& channel : stats.channels()) {
    const std::string labels = absl::StrCat(graph, ",", Label("value", channel.value()), ",",
                                            Label("channel", absl::StrCat(channel.channel())));
    page.Add("channel_values_total", "Values written.", labels, channel.values());
    page.Add("channel_bytes_total", "The payloads of the values written.", labels, channel.bytes());
    page.Add("channel_queued", "Values that the slowest reader has yet to read.", labels,
             channel.queued());
  }
}

}  // namespace

std::string FormatMetrics(const v1::NodeStats& node, std::span<const v1::GraphInfo> graphs) {
  Page page;
  const std::string here = Label("node", node.name());
  page.Add("shm_bytes", "Shared memory in channels.", here, node.shm_bytes());
  page.Add("shm_budget_bytes", "The limit on shared memory in channels.", here,
           node.shm_budget_bytes());
  page.Add("descriptors", "Descriptors that the daemon has open.", here, node.descriptors());
  page.Add("descriptor_limit", "The most descriptors that the daemon may open.", here,
           node.descriptor_limit());
  for (const v1::GraphInfo& graph : graphs) {
    const std::string label = Label("graph", graph.name());
    page.Add("graph_running", "1 unless it is starting, restarting or has failed.", label,
             graph.state() == v1::STATE_RUNNING);
    int64_t restarts = 0;
    for (const v1::ActorInfo& actor : graph.actors()) restarts += actor.restarts();
    page.Add("restarts_total", "Restarts of its actors.", label, restarts);
    if (graph.has_stats()) AddStats(label, graph.stats(), page);
  }
  return page.Text();
}

}  // namespace daglane::daemon
