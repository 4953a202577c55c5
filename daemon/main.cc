// daglaned: one node's daemon.
#include <poll.h>
#include <sys/signalfd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_join.h"
#include "client/rpc/file_manifest.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "daemon/api/attach_server.h"
#include "daemon/api/metrics_http.h"
#include "daemon/api/prometheus_format.h"
#include "daemon/api/stats_collector.h"
#include "daemon/config.h"
#include "daemon/node/hardware.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::daemon {
namespace {

// Must run before any thread starts, so that all inherit the mask.
absl::StatusOr<UniqueFd> CatchStopSignals() {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  // If this were inherited as ignored, workers' exit statuses would be lost.
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, SIGHUP is meant to stay ignored.
    struct sigaction current{};
    sigaction(number, nullptr, &current);
    if (number != SIGHUP || current.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return OwnFd(signalfd(-1, &signals, SFD_CLOEXEC), "cannot catch signals");
}

std::string SocketIn(const std::string& folder) { return "unix:" + folder + "/daemon.sock"; }

absl::StatusOr<std::string> MakePrivateFolder() {
  const char* preferred = std::getenv("TMPDIR");
  for (const std::string_view parent : {preferred == nullptr ? "" : preferred, "/tmp"}) {
    std::string folder = absl::StrCat(parent, "/daglane-XXXXXX");
    const bool usable = parent.starts_with('/') && client::Address::Parse(SocketIn(folder)).ok();
    if (usable && mkdtemp(folder.data()) != nullptr) return folder;
  }
  return SystemError("cannot make a folder in /tmp");
}

// Returns on a signal, or when `lifeline` closes, or when the process of a `parent` ends. Says
// whether it was SIGTERM.
absl::StatusOr<bool> AwaitStop(int signals, int lifeline, const ControlSocket& parent) {
  UniqueFd parent_process;
  if (parent.fd() >= 0) {
    ASSIGN_OR_RETURN(const int pid, parent.TrustedPeer());
    parent_process = WatchProcess(pid).value_or(UniqueFd());
  }
  std::array<pollfd, 3> watched = {{{.fd = signals, .events = POLLIN},
                                    {.fd = lifeline, .events = POLLRDHUP},
                                    {.fd = parent_process.get(), .events = POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
  }
  signalfd_siginfo caught{};
  return watched[0].revents != 0 && read(signals, &caught, sizeof caught) > 0 &&
         caught.ssi_signo == SIGTERM;
}

// Another signal cuts it short.
void Drain(Registry& registry, int signals, double grace_seconds) {
  registry.Drain();
  for (const Deadline end = DeadlineIn(grace_seconds); !registry.IsDrained();) {
    if (Clock::now() < end && !AwaitReadable(signals, std::chrono::milliseconds(5))) continue;
    std::cerr << "daglaned: stopping with work still in flight\n";
    return;
  }
}

// Null unless it is asked for.
absl::StatusOr<std::unique_ptr<MetricsServer>> ServeMetrics(const Flags& flags,
                                                            Registry& registry) {
  if (flags.metrics.empty()) return nullptr;
  absl::StatusOr<client::Address> address = client::Address::Parse(flags.metrics);
  if (!address.ok() || !address->is_tcp()) return BadArgument("--metrics takes HOST:PORT.");
  ASSIGN_OR_RETURN(auto server, MetricsServer::Start(*address, [&registry] {
                     return FormatMetrics(ObserveNode(registry), ObserveGraphs(registry.Graphs()));
                   }));
  std::cerr << "daglaned: metrics are at http://" << address->ToString() << "/metrics\n";
  return server;
}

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
  NodeResources::Options resources{.cache = flags.cache, .peer_timeout = config.peers.timeout};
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
  return resources;
}

absl::Status Run(Flags flags) {
  ASSIGN_OR_RETURN(const UniqueFd signals, CatchStopSignals());
  RaiseDescriptorLimit();
  const ControlSocket parent(UniqueFd(flags.is_private ? kParentFd : -1));

  // Removed last to first, once the servers have stopped.
  std::vector<std::string> litter;
  const absl::Cleanup tidy = [&] {
    for (std::error_code ignored; !litter.empty(); litter.pop_back())
      std::filesystem::remove(litter.back(), ignored);
  };
  if (flags.is_private) {
    ASSIGN_OR_RETURN(litter.emplace_back(), MakePrivateFolder());
    flags.listen = {SocketIn(litter.back())};
  }
  ASSIGN_OR_RETURN(Config config, Config::From(flags));
  ASSIGN_OR_RETURN(NodeResources::Options resources, OpenResources(flags, config));
  Registry registry(std::move(resources), config.peers);
  ASSIGN_OR_RETURN(const std::unique_ptr<AttachServer> attach, AttachServer::Start(registry));
  ASSIGN_OR_RETURN(const std::unique_ptr<MetricsServer> metrics, ServeMetrics(flags, registry));
  std::vector<std::unique_ptr<Server>> servers;
  std::vector<std::string> places;
  for (const std::optional<client::Address>& address : {config.port, config.socket}) {
    if (!address) continue;
    ASSIGN_OR_RETURN(servers.emplace_back(),
                     Server::Start(*address, config.auth, registry, attach->name()));
    places.push_back(address->ToString());
  }
  if (!flags.address_file.empty() && config.announces) {
    RETURN_IF_ERROR(WriteFile(flags.address_file, registry.resources().node().address(), "\n"));
    litter.push_back(flags.address_file);
  }
  if (flags.is_private) {
    // If the parent has gone already, the wait below ends at once.
    parent.Send(config.socket->path).IgnoreError();
  } else {
    const DataListener* data = registry.resources().data_listener();
    std::cerr << absl::StrCat(
        "daglaned: node ", registry.name(), " is listening on ", absl::StrJoin(places, " and "),
        data != nullptr ? absl::StrCat(", with data on port ", data->port()) : "", "\n");
  }
  const absl::StatusOr<bool> gently =
      AwaitStop(signals.get(), flags.exit_with_stdin ? STDIN_FILENO : parent.fd(), parent);
  for (const std::unique_ptr<Server>& server : servers) server->Retire();
  if (gently.value_or(false)) Drain(registry, signals.get(), flags.grace_seconds);
  registry.Shutdown();
  return gently.status();
}

void AddOperationFlags(CLI::App& app, Flags& flags) {
  app.add_option("--grace", flags.grace_seconds,
                 "How long SIGTERM waits for what is in flight. The default is 10.")
      ->check(CLI::Range(0.0, 1e9).description(""))
      ->type_name("SECONDS");
  app.add_option("--shm-budget", flags.shm_budget,
                 "The most shared memory for all channels. The default is DAGLANE_SHM_BUDGET, or "
                 "else half of the machine's or container's memory.")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->envname("DAGLANE_SHM_BUDGET")
      ->type_name("SIZE");
  app.add_option("--metrics", flags.metrics, "Serve Prometheus metrics there, to anyone.")
      ->type_name("HOST:PORT");
}

void AddClusterFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Cluster");
  CLI::Option* file =
      app.add_option("--cluster", flags.cluster_file,
                     "The nodes' names and addresses. It is read again whenever a peer is needed.")
          ->type_name("FILE");
  app.add_option("--peers", flags.peers,
                 "Every address that NAME has in DNS is a peer, listening on PORT.")
      ->type_name("NAME:PORT")
      ->excludes(file);
  app.add_option("--first-port", flags.first_port,
                 "Under srun, the first node's port; the others count up. By default the job's "
                 "number decides.")
      ->type_name("PORT");
  app.add_option("--data-port", flags.data_port,
                 "Where peers connect channels. The default is any free port.")
      ->type_name("PORT");
  app.add_option("--peer-timeout", flags.peer_timeout,
                 "How soon a graph fails once one of its nodes is silent. The default is "
                 "DAGLANE_PEER_TIMEOUT, or else 5.")
      ->type_name("SECONDS");
  app.add_option("--cache-dir", flags.cache.folder,
                 "Where to keep the files that others send. The default is /tmp/daglane-UID/cache.")
      ->type_name("DIR");
  app.add_option("--cache-size", flags.cache.limit,
                 "How much of those to keep. The default is 10GiB.")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");

  app.option_defaults()->group("Security");
  app.add_option(
         "--token-file", flags.credentials.token,
         "The secret that every caller over TCP must bring. The default is DAGLANE_TOKEN_FILE.")
      ->type_name("FILE");
  CLI::Option* certificate =
      app.add_option("--tls-cert", flags.tls_cert, "This node's certificate, as PEM.")
          ->type_name("FILE");
  certificate->needs(app.add_option("--tls-key", flags.tls_key, "Its private key.")
                         ->type_name("FILE")
                         ->needs(certificate));
  app.add_option(
         "--tls-ca", flags.credentials.tls_ca,
         "Who signed the peers' certificates. The default is DAGLANE_TLS_CA, or else --tls-cert.")
      ->type_name("FILE");
  app.add_flag("--allow-plaintext", flags.allow_plaintext, "Listen beyond loopback without TLS.");
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Runs Daglane graphs on this node until it gets SIGINT or SIGTERM.", "daglaned");
  app.set_version_flag("--version", std::string(kVersion));
  app.add_option("--listen", flags.listen,
                 "Where to listen: unix:PATH, HOST:PORT, or one of each. Port 0 is any free one. "
                 "The default is "
                 "this node's address in its cluster, or else daglane/daemon.sock under "
                 "$XDG_RUNTIME_DIR, or else "
                 "/tmp/daglane-UID/daemon.sock.")
      ->type_name("ADDRESS")
      ->allow_extra_args(false);
  app.add_option("--node", flags.node, "This node's name. The default is the host's.")
      ->type_name("NAME");
  app.add_option("--address-file", flags.address_file,
                 "Write the address here once ready, and remove it at exit.")
      ->type_name("FILE");
  app.add_flag("--exit-with-stdin", flags.exit_with_stdin,
               "Stop when the pipe on standard input closes.");
  // How a client starts a daemon of its own; see client/private_daemon.h.
  app.add_flag("--private", flags.is_private)->group("");
  AddOperationFlags(app, flags);
  AddClusterFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  absl::InitializeLog();
  const absl::Status status = Run(flags);
  if (status.ok()) return 0;
  std::cerr << "daglaned: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ? 2 : 1;
}

}  // namespace
}  // namespace daglane::daemon

int main(int argc, char** argv) { return daglane::daemon::Main(argc, argv); }
