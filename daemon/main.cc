// daglaned: one node's daemon. Its main thread runs the control loop.
#include <filesystem>
#include <iostream>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_join.h"
#include "client/rpc/file_manifest.h"
#include "client/rpc/private_address.h"
#include "daemon/api/attach_server.h"
#include "daemon/api/grpc_server.h"
#include "daemon/api/health_service.h"
#include "daemon/api/heartbeat_service.h"
#include "daemon/api/metrics_server.h"
#include "daemon/api/service.h"
#include "daemon/base/memory_trimmer.h"
#include "daemon/config.h"
#include "daemon/inference/inference_service.h"
#include "daemon/node/hardware.h"
#include "daemon/stop_requests.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::daemon {
namespace {

using Servers = std::vector<std::unique_ptr<GrpcServer>>;

// Workers inherit these, so an actor that is itself a client uses this daemon.
void TellWorkers(const Flags& flags, const std::string& address) {
  setenv("DAGLANE_ADDRESS", address.c_str(), /*replace=*/1);
  const client::CredentialFiles files = flags.credentials.WithDefaults();
  for (const auto& [name, file] :
       {std::pair("DAGLANE_TOKEN_FILE", files.token),
        std::pair("DAGLANE_TLS_CA", files.tls_ca.empty() ? flags.tls_cert : files.tls_ca)}) {
    if (!file.empty()) setenv(name, std::filesystem::absolute(file).c_str(), /*replace=*/1);
  }
}

// Settles the ports, and then what others are to call this node.
absl::StatusOr<NodeResources::Options> OpenResources(const Flags& flags, Config& config) {
  NodeResources::Options resources{.cache = {flags.cache_dir},
                                   .peer_timeout = config.peers.timeout};
  if (flags.cache_size) resources.cache.limit = *flags.cache_size;
  ASSIGN_OR_RETURN(resources.budget,
                   ShmBudget::Create(flags.shm_budget.value_or(UsableMemory() / 2)));
  if (!resources.cache.folder.empty())
    resources.cache.folder = client::NormalPath(std::filesystem::absolute(resources.cache.folder));
  std::string address = config.socket ? config.socket->ToString() : "";
  // Trying the port first chooses a free one, and gives a clearer error than gRPC would. Holding it
  // keeps the data port from taking it.
  std::vector<UniqueFd> held;
  if (config.port) {
    ASSIGN_OR_RETURN(held, ListenOn(*config.port));
    address = client::Address{.host = config.advertised_host, .port = config.port->port}.ToString();
  }
  TellWorkers(flags, config.socket ? config.socket->ToString() : address);
  if (config.port) {
    ASSIGN_OR_RETURN(resources.data_listener,
                     DataListener::Open({.host = config.port->host, .port = flags.data_port},
                                        resources.peer_timeout));
  }
  const v1::Cluster alone = LocalCluster(config.node, address);
  RETURN_IF_ERROR(scheduler::CheckCluster(alone));
  resources.node = alone.nodes(0);
  resources.node.mutable_labels()->insert(flags.labels.begin(), flags.labels.end());
  return resources;
}

// Null unless the flags ask for it.
absl::StatusOr<std::shared_ptr<void>> StartMetrics(const Flags& flags,
                                                   ControlDispatcher& dispatcher,
                                                   Registry& registry) {
  if (flags.metrics.empty()) return nullptr;
  absl::StatusOr<client::Address> address = client::Address::Parse(flags.metrics);
  if (!address.ok() || !address->is_tcp()) return BadArgument("--metrics takes HOST:PORT.");
  ASSIGN_OR_RETURN(auto server, ServeMetrics(*address, dispatcher, registry));
  Announce(LogLevel::kInfo, "metrics are at http://" + address->ToString() + "/metrics");
  return server;
}

absl::StatusOr<Servers> StartServers(const Config& config, ControlDispatcher& dispatcher,
                                     Registry& registry, const std::string& attach_socket) {
  Servers servers;
  for (const std::optional<client::Address>& address : {config.port, config.socket}) {
    if (!address) continue;
    std::vector<RpcHandler> handlers = PublicService(dispatcher, registry, attach_socket);
    for (const auto service : {HealthService, InferenceService})
      std::ranges::move(service(dispatcher, registry), std::back_inserter(handlers));
    if (address->is_tcp()) {
      std::ranges::move(PeerService(dispatcher, registry), std::back_inserter(handlers));
      handlers = WithHeartbeats(std::move(handlers), dispatcher, config.peers.timeout);
    }
    ASSIGN_OR_RETURN(servers.emplace_back(),
                     GrpcServer::Start(
                         {*address, registry.name(), config.auth, config.peers.timeout}, handlers));
  }
  return servers;
}

void AnnounceAddresses(const Config& config, Registry& registry) {
  std::vector<std::string> places;
  for (const std::optional<client::Address>& address : {config.port, config.socket}) {
    if (address) places.push_back(address->ToString());
  }
  const DataListener* data = registry.resources().data_listener();
  Announce(
      LogLevel::kInfo,
      absl::StrCat("node ", registry.name(), " is listening on ", absl::StrJoin(places, " and "),
                   data != nullptr ? absl::StrCat(", with data on port ", data->port()) : ""));
}

Async<> ServeUntilStopped(StopRequests& stop, Registry& registry, double grace_seconds) {
  co_await stop.Await();
  Log(LogLevel::kInfo, "daemon stopping", {{"node", registry.name()}});

  if (stop.allows_grace()) {
    registry.Drain();
    const Deadline end = DeadlineIn(grace_seconds);
    while (!registry.IsDrained() && stop.allows_grace() && Clock::now() < end)
      co_await Sleep(std::chrono::milliseconds(5));
    if (!registry.IsDrained()) Announce(LogLevel::kWarning, "stopping with work still in flight");
  }
  const Registry::Completion ended = registry.Shutdown();
  co_await ended.Wait();
  EventLoop::Current().Stop();
}

absl::Status Run(Flags flags, UniqueFd signals) {
  ASSIGN_OR_RETURN(const EventLoop control_loop, EventLoop::Create());
  control_loop.MakeCurrent();
  const ControlSocket parent(UniqueFd(flags.is_private ? kParentFd : -1));
  StopRequests stop(std::move(signals));
  if (flags.exit_with_stdin) stop.TieToDescriptor(STDIN_FILENO);

  // These are removed last to first, once the servers have stopped.
  std::vector<std::string> temporary_files;
  const absl::Cleanup remove_files = [&] {
    for (std::error_code ignored; !temporary_files.empty(); temporary_files.pop_back())
      std::filesystem::remove(temporary_files.back(), ignored);
  };
  if (flags.is_private) {
    ASSIGN_OR_RETURN(const int pid, parent.TrustedPeer());
    stop.TieToProcess(pid);
    stop.TieToDescriptor(parent.fd());
    ASSIGN_OR_RETURN(temporary_files.emplace_back(), client::MakePrivateFolder());
    flags.listen = {client::PrivateAddress(temporary_files.back())};
  }

  ASSIGN_OR_RETURN(Config config, Config::From(flags));
  ASSIGN_OR_RETURN(NodeResources::Options resources, OpenResources(flags, config));
  ASSIGN_OR_RETURN(Threads threads,
                   Threads::Start(flags.data_threads.value_or(DefaultNumDataThreads())));
  Registry registry(std::move(resources), config.peers, threads);
  if (!flags.state_dir.empty()) RETURN_IF_ERROR(registry.OpenState(flags.state_dir));
  ControlDispatcher dispatcher;
  ASSIGN_OR_RETURN(const std::unique_ptr<AttachServer> attach, AttachServer::Start(registry));
  ASSIGN_OR_RETURN(const std::shared_ptr<void> metrics, StartMetrics(flags, dispatcher, registry));
  ASSIGN_OR_RETURN(const Servers servers,
                   StartServers(config, dispatcher, registry, attach->name()));

  if (!flags.address_file.empty() && config.announces) {
    RETURN_IF_ERROR(WriteFile(flags.address_file, registry.resources().node().address(), "\n"));
    temporary_files.push_back(flags.address_file);
  }
  // If the parent has gone already, the daemon stops at once.
  flags.is_private ? parent.Send(config.socket->path).IgnoreError()
                   : AnnounceAddresses(config, registry);

  AsyncScope scope;
  scope.Spawn(ServeUntilStopped(stop, registry, flags.grace_seconds));
  control_loop.Run();
  return absl::OkStatus();
}

int Main(const Flags& flags) {
  absl::InitializeLog();
  RaiseSoftLimits();
  absl::StatusOr<UniqueFd> signals = CatchStopSignals();
  // This thread writes the log and trims memory. A slow disk may hold it up, so nothing waits for
  // it.
  static const absl::NoDestructor<absl::StatusOr<std::unique_ptr<ThreadPool>>> kHousekeeping(
      ThreadPool::Start("daglane-log", 1));
  const auto& housekeeping = *kHousekeeping;
  if (!signals.ok() || !housekeeping.ok()) {
    std::cerr << "daglaned: " << (signals.ok() ? housekeeping.status() : signals.status()).message()
              << '\n';
    return 1;
  }
  StartLog((*housekeeping)->loop(), flags.log_level, flags.log_format);
  StartMemoryTrimmer((*housekeeping)->loop());
  const absl::Status status = Run(flags, *std::move(signals));
  if (!status.ok()) Announce(LogLevel::kError, status.message());
  FlushLog();
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ? 2 : 1;
}

}  // namespace
}  // namespace daglane::daemon

int main(int argc, char** argv) {
  using daglane::daemon::Flags;
  const std::variant<Flags, int> parsed = Flags::Parse(argc, argv);
  const Flags* flags = std::get_if<Flags>(&parsed);
  return flags != nullptr ? daglane::daemon::Main(*flags) : std::get<int>(parsed);
}
