#include "daemon/api/stats_collector.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>

#include "core/base/status.h"
#include "daemon/coordinator/aggregate_stats.h"
#include "daemon/node/hardware.h"

namespace daglane::daemon {

Async<std::vector<v1::GraphInfo>> ObserveGraphs(std::vector<GraphPtr> graphs) {
  std::vector<v1::GraphInfo> infos;
  // All are asked before any is waited for.
  std::vector<std::pair<std::shared_ptr<Deployment>, uint64_t>> questions;
  for (const GraphPtr& graph : graphs) {
    const bool is_running = infos.emplace_back(graph->Describe()).state() == v1::STATE_RUNNING;
    const std::shared_ptr<Deployment> deployment =
        is_running ? graph->observable_deployment() : nullptr;
    questions.emplace_back(
        deployment,
        deployment != nullptr ? deployment->Observe(internal::Observe::TRACING_AS_IT_IS) : 0);
  }
  const Deadline deadline = Clock::now() + kObserverPatience;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const auto& [deployment, serial] = questions[i];
    if (deployment == nullptr) continue;
    const std::vector<internal::Observation> observations =
        co_await deployment->Collect(serial, deadline, /*takes_events=*/false);
    *infos[i].mutable_stats() = StatsOf(graphs[i]->plan(), observations);
  }
  co_return infos;
}

Async<absl::StatusOr<v1::TraceResponse>> TraceGraph(GraphPtr graph, uint32_t tracer, bool stop) {
  CO_ASSIGN_OR_RETURN(v1::TraceResponse response, graph->ClaimTrace(tracer, stop));
  const std::shared_ptr<Deployment> deployment = graph->observable_deployment();
  if (deployment == nullptr) co_return response;
  const uint64_t serial =
      deployment->Observe(stop ? internal::Observe::TRACING_OFF : internal::Observe::TRACING_ON);
  const std::vector<internal::Observation> observations =
      co_await deployment->Collect(serial, Clock::now() + kObserverPatience, /*takes_events=*/true);
  uint64_t dropped = response.dropped();
  for (const internal::Observation& observation : observations) {
    if (!observation.obstacle().empty())
      co_return absl::ResourceExhaustedError(observation.obstacle());
    response.mutable_events()->MergeFrom(observation.trace().events());
    dropped += observation.trace().dropped();
  }
  response.set_dropped(dropped);
  const v1::GraphStats stats = StatsOf(graph->plan(), observations);
  response.set_is_behind(graph->Describe().state() == v1::STATE_RUNNING &&
                         std::ranges::any_of(stats.actors(), [&](const v1::ActorStats& actor) {
                           return actor.activity() != v1::ActorStats::ACTIVITY_UNSPECIFIED &&
                                  actor.executions() < stats.finished();
                         }));
  co_return response;
}

v1::NodeStats ObserveNode(Registry& registry) {
  v1::NodeStats stats;
  stats.set_name(registry.name());
  stats.set_shm_bytes(registry.resources().budget()->used());
  stats.set_shm_budget_bytes(registry.resources().budget()->limit());
  stats.set_memory_bytes(UsableMemory());
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  stats.set_descriptor_limit(limit.rlim_cur);
  std::error_code error;
  const std::filesystem::directory_iterator open("/proc/self/fd", error);
  stats.set_descriptors(error ? limit.rlim_cur : std::ranges::distance(open));
  return stats;
}

}  // namespace daglane::daemon
