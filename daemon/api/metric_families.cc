#include "daemon/api/metric_families.h"

#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"

namespace daglane::daemon {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

// Gathers the samples of each metric into one family.
class Page {
 public:
  template <class Number>
  void Add(std::string_view name, std::string_view help, const Labels& labels, Number value) {
    const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
    ClientMetric& sample = AddSample(name, help, type, labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
  }

  // The bounds are powers of four nanoseconds, from 1 µs to 69 s, at which finer buckets end too.
  void AddTimes(std::string_view name, std::string_view help, const Labels& labels,
                const v1::Histogram& times) {
    auto count_to = [&](double bound) {
      uint64_t count = 0;
      for (const v1::Histogram::Bucket& bucket : times.buckets())
        count += bucket.seconds() <= bound ? bucket.count() : 0;
      return count;
    };
    ClientMetric::Histogram& histogram =
        AddSample(name, help, MetricType::Histogram, labels).histogram;
    histogram = {.sample_count = count_to(HUGE_VAL), .sample_sum = times.total_seconds()};
    for (int power = 10; power <= 36; power += 2) {
      const double bound = static_cast<double>(int64_t{1} << power) / 1e9;
      histogram.bucket.push_back({count_to(bound), bound});
    }
  }

  std::vector<prometheus::MetricFamily> TakeFamilies() && {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  ClientMetric& AddSample(std::string_view name, std::string_view help, MetricType type,
                          const Labels& labels) {
    prometheus::MetricFamily& family = families_[name];
    if (family.metric.empty()) family = {absl::StrCat("daglane_", name), std::string(help), type};
    return family.metric.emplace_back(ClientMetric{.label = labels});
  }

  std::map<std::string_view, prometheus::MetricFamily> families_;
};

void AddStats(const Labels& graph, const v1::GraphStats& stats, Page& page) {
  page.Add("executions_submitted_total", "Executions that have started.", graph, stats.submitted());
  page.Add("executions_finished_total", "Executions whose outputs have all been taken in.", graph,
           stats.finished());
  page.Add("failed_outputs_total", "Outputs that were errors.", graph, stats.failed_outputs());
  page.AddTimes("execution_seconds", "From submitting to the last output, for a sample.", graph,
                stats.times());
  if (stats.has_open_requests())
    page.Add("open_requests", "Streams that have started and not ended.", graph,
             stats.open_requests());
  for (const v1::ActorStats& actor : stats.actors()) {
    if (actor.activity() == v1::ActorStats::ACTIVITY_UNSPECIFIED) continue;
    const Labels labels = {graph[0], {"actor", actor.name()}};
    page.Add("actor_executions_total", "Executions that an actor has finished.", labels,
             actor.executions());
    page.Add("actor_busy_seconds_total", "Time in the graph's tasks.", labels,
             actor.busy_seconds());
    page.Add("actor_batches_total", "Calls of batched methods.", labels, actor.batches());
    page.Add("actor_batched_executions_total", "Executions that those calls have served.", labels,
             actor.batched());
    page.Add("actor_skipped_tasks_total", "Tasks that an actor has skipped.", labels,
             actor.skipped());
    page.Add("actor_running_seconds", "How long the current task has run, or 0.", labels,
             actor.activity() == v1::ActorStats::ACTIVITY_RUNNING ? actor.seconds() : 0);
    page.AddTimes("actor_work_seconds", "An actor's time in one execution, for a sample.", labels,
                  actor.times());
  }
  for (const v1::ChannelStats& channel : stats.channels()) {
    const Labels labels = {
        graph[0], {"value", channel.value()}, {"channel", absl::StrCat(channel.channel())}};
    page.Add("channel_values_total", "Values written.", labels, channel.values());
    page.Add("channel_bytes_total", "The payloads of the values written.", labels, channel.bytes());
    page.Add("channel_queued", "Values that the slowest reader has yet to read.", labels,
             channel.queued());
  }
}

}  // namespace

std::vector<prometheus::MetricFamily> MetricsOf(const v1::NodeStats& node,
                                                std::span<const v1::GraphInfo> graphs) {
  Page page;
  const Labels here = {{"node", node.name()}};
  page.Add("shm_bytes", "Shared memory in channels.", here, node.shm_bytes());
  page.Add("shm_budget_bytes", "The limit on shared memory in channels.", here,
           node.shm_budget_bytes());
  page.Add("descriptors", "Descriptors that the daemon has open.", here, node.descriptors());
  page.Add("descriptor_limit", "The most descriptors that the daemon may open.", here,
           node.descriptor_limit());
  for (const v1::GraphInfo& graph : graphs) {
    const Labels label = {{"graph", graph.name()}};
    page.Add("graph_running", "1 unless it is starting, restarting or has failed.", label,
             graph.state() == v1::STATE_RUNNING);
    int64_t restarts = 0;
    for (const v1::ActorInfo& actor : graph.actors()) restarts += actor.restarts();
    page.Add("restarts_total", "Restarts of its actors.", label, restarts);
    if (graph.has_stats()) AddStats(label, graph.stats(), page);
  }
  return std::move(page).TakeFamilies();
}

}  // namespace daglane::daemon
