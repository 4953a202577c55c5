#include "daemon/api/health_service.h"

#include "client/rpc/async_call.h"
#include "daemon/api/cluster_lookup.h"
#include "daemon/api/execute_request.h"
#include "grpc/health/v1/health.pb.h"

namespace daglane::daemon {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr rpc::Method<HealthCheckRequest, HealthCheckResponse> kCheckHealth{
    "/grpc.health.v1.Health/Check"};
constexpr rpc::Method<HealthCheckRequest, HealthCheckResponse> kWatchHealth{
    "/grpc.health.v1.Health/Watch"};

constexpr std::chrono::milliseconds kWatchInterval(250);

HealthCheckResponse HealthOf(std::optional<bool> is_serving) {
  HealthCheckResponse response;
  response.set_status(!is_serving   ? HealthCheckResponse::SERVICE_UNKNOWN
                      : *is_serving ? HealthCheckResponse::SERVING
                                    : HealthCheckResponse::NOT_SERVING);
  return response;
}

Async<absl::StatusOr<HealthCheckResponse>> CheckHealth(Registry& registry,
                                                       HealthCheckRequest request, Reach reach) {
  const std::optional<bool> is_serving = co_await IsServing(registry, request.service(), reach);
  if (!is_serving) co_return NoPublishedGraph(request.service());
  co_return HealthOf(is_serving);
}

Async<absl::Status> WatchHealth(Registry& registry, ServerCall& call) {
  const std::optional<HealthCheckRequest> request = co_await Receive<HealthCheckRequest>(call);
  if (!request) co_return BadArgument("the call has no request.");
  for (auto last = HealthCheckResponse::UNKNOWN;;) {
    const HealthCheckResponse now =
        HealthOf(co_await IsServing(registry, request->service(), call.reach()));
    if (std::exchange(last, now.status()) != now.status()) {
      co_await Send(call, now);
    } else {
      co_await registry.AwaitClosing(request->service().empty() ? kNever
                                                                : Clock::now() + kWatchInterval);
    }
  }
}

}  // namespace

Async<std::optional<bool>> IsServing(Registry& registry, std::string graph, Reach reach) {
  const bool is_open = registry.gate()->CheckOpen().ok();
  if (graph.empty() || !is_open) co_return is_open;
  if (const GraphPtr local = registry.graphs().Current(graph)) {
    if (local->session() != nullptr) co_return std::nullopt;
    co_return local->Describe().state() == v1::STATE_RUNNING;
  }
  if (registry.IsUnrestored({EntryKey::Kind::kGraph, graph})) co_return false;
  ClusterLookup lookup(registry, reach);
  const client::Target target{graph};
  const absl::StatusOr<const Peer*> holder = co_await lookup.HolderOfGraph(target);
  if (holder.value_or(nullptr) == nullptr) co_return std::nullopt;
  HealthCheckRequest request;
  request.set_service(graph);
  const absl::StatusOr<HealthCheckResponse> answer =
      co_await rpc::Call((*holder)->connection, kCheckHealth, request);
  if (absl::IsNotFound(answer.status())) co_return std::nullopt;
  co_return answer.ok() && answer->status() == HealthCheckResponse::SERVING;
}

std::vector<RpcHandler> HealthService(ControlDispatcher& dispatcher, Registry& registry) {
  return {OpenToExecutors(
              dispatcher.Unary(kCheckHealth, std::bind_front(CheckHealth, std::ref(registry)))),
          OpenToExecutors(
              dispatcher.Stream(kWatchHealth, std::bind_front(WatchHealth, std::ref(registry))))};
}

}  // namespace daglane::daemon
