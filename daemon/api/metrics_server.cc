#include "daemon/api/metrics_server.h"

#include <prometheus/exposer.h>

#include <future>

#include "absl/strings/str_join.h"
#include "daemon/api/metric_families.h"
#include "daemon/api/stats_collector.h"

namespace daglane::daemon {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

class Collector final : public prometheus::Collectable {
 public:
  Collector(ControlDispatcher& dispatcher, Registry& registry)
      : spawn_(dispatcher.Spawner()), registry_(registry) {}

  Families Collect() const override {
    const auto promise = std::make_shared<std::promise<Stats>>();
    std::future<Stats> future = promise->get_future();
    spawn_(std::bind_front(Observe, std::ref(registry_), promise));
    // The control loop may have stopped.
    if (future.wait_for(2 * kObserverPatience) != std::future_status::ready) return {};
    const Stats stats = future.get();
    return MetricsOf(stats.first, stats.second);
  }

 private:
  using Stats = std::pair<v1::NodeStats, std::vector<v1::GraphInfo>>;

  static Async<> Observe(Registry& registry, std::shared_ptr<std::promise<Stats>> promise) {
    std::vector<v1::GraphInfo> graphs = co_await ObserveGraphs(registry.graphs().All());
    promise->set_value({ObserveNode(registry), std::move(graphs)});
  }

  const std::function<void(ControlDispatcher::Start)> spawn_;
  Registry& registry_;
};

struct MetricsServer {
  std::shared_ptr<Collector> collector;
  std::optional<prometheus::Exposer> exposer;
};

// The places at which to listen, as the HTTP server spells them. Trying them first chooses a free
// port, and gives a clearer error than the server would.
absl::StatusOr<std::string> ListeningPorts(client::Address& address) {
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> sockets, ListenOn(address));
  std::vector<std::string> places;
  for (const UniqueFd& socket : sockets) {
    SocketAddress bound;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound.storage), &bound.size);
    const client::Address place = bound.ToAddress();
    // A plus stands for every interface of both families.
    places.push_back(place.host == "::" ? absl::StrCat("+", place.port) : place.ToString());
  }
  return absl::StrJoin(places, ",");
}

}  // namespace

absl::StatusOr<std::shared_ptr<void>> ServeMetrics(client::Address& address,
                                                   ControlDispatcher& dispatcher,
                                                   Registry& registry) try {
  ASSIGN_OR_RETURN(const std::string ports, ListeningPorts(address));
  auto server = std::make_shared<MetricsServer>(std::make_shared<Collector>(dispatcher, registry));
  // A caller holds a thread until it has sent its request, so a silent one is dropped soon.
  server->exposer.emplace(std::vector<std::string>{"listening_ports", ports, "num_threads", "4",
                                                   "request_timeout_ms", "500"});
  server->exposer->RegisterCollectable(server->collector);
  return server;
} catch (const std::runtime_error& error) {
  return absl::UnavailableError(
      absl::StrCat("cannot serve metrics on ", address.ToString(), ": ", error.what()));
}

}  // namespace daglane::daemon
