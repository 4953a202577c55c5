#include "daemon/flags.h"

#include <CLI/CLI.hpp>

#include "core/base/duration.h"
#include "core/base/label_selector.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

void AddOperationFlags(CLI::App& app, Flags& flags) {
  app.add_option("--grace", flags.grace_seconds,
                 "How long SIGTERM waits for what is in flight. The default is 10s.")
      ->transform(DurationToSeconds)
      ->check(CLI::Range(0.0, 1e9).description(""))
      ->type_name("DURATION");
  app.add_option("--shm-budget", flags.shm_budget,
                 "The most shared memory for all channels. The default is DAGLANE_SHM_BUDGET, or "
                 "else half of the machine's or container's memory.")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->envname("DAGLANE_SHM_BUDGET")
      ->type_name("SIZE");
  app.add_option("--metrics", flags.metrics, "Serve Prometheus metrics there, to anyone.")
      ->type_name("HOST:PORT");
  app.add_option("--data-threads", flags.data_threads,
                 "How many threads feed published graphs. The default is one for each four cores, "
                 "and from 1 to 4.")
      ->check(CLI::Range(1, 256).description(""))
      ->type_name("COUNT");
}

// Accepts one of the names, and sets `target` to its value.
template <class Enum>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Enum& target,
                       const std::map<std::string, Enum>& choices, const std::string& help) {
  return app
      .add_option_function<std::string>(
          flag, [&target, choices](const std::string& name) { target = choices.at(name); }, help)
      ->check(CLI::IsMember(choices).description(""));
}

void AddLabelFlag(CLI::App& app, Flags& flags) {
  auto add = [&flags](const std::vector<std::string>& labels) {
    for (const std::string_view label : labels) {
      const size_t equals = label.find('=');
      if (equals == std::string_view::npos)
        throw CLI::ValidationError("--label", "expected KEY=VALUE, not " + Quote(label) + ".");
      const std::string_view key = label.substr(0, equals);
      const std::string_view value = label.substr(equals + 1);
      if (const absl::Status status = CheckLabel(key, value); !status.ok())
        throw CLI::ValidationError("--label", std::string(status.message()));
      if (!flags.labels.emplace(key, value).second)
        throw CLI::ValidationError("--label", "the key " + Quote(key) + " is given twice.");
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--label", add, "A label by which actors can choose this node. Repeat it for each.")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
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
                 "DAGLANE_PEER_TIMEOUT, or else 5s.")
      ->type_name("DURATION");
  app.add_option("--cache-dir", flags.cache_dir,
                 "Where to keep the files that others send. The default is /tmp/daglane-UID/cache.")
      ->type_name("DIR");
  app.add_option("--cache-size", flags.cache_size,
                 "How much of those to keep. The default is 10GiB.")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");

  app.option_defaults()->group("Security");
  app.add_option(
         "--token-file", flags.credentials.token,
         "The secret that every caller over TCP must bring. The default is DAGLANE_TOKEN_FILE.")
      ->type_name("FILE");
  app.add_option("--execute-token-file", flags.execute_token_file,
                 "A second secret, with which a caller can only execute published graphs.")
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

}  // namespace

std::variant<Flags, int> Flags::Parse(int argc, char** argv) {
  Flags flags;
  CLI::App app("Runs Daglane graphs on this node until it gets SIGINT or SIGTERM.", "daglaned");
  app.set_version_flag("--version", std::string(kVersion));
  app.add_option("--listen", flags.listen,
                 "Where to listen: unix:PATH, HOST:PORT, or one of each. Port 0 is any free one. "
                 "The default is this node's address in its cluster, or else daglane/daemon.sock "
                 "under $XDG_RUNTIME_DIR, or else /tmp/daglane-UID/daemon.sock.")
      ->type_name("ADDRESS")
      ->allow_extra_args(false);
  app.add_option("--node", flags.node, "This node's name. The default is the host's.")
      ->type_name("NAME");
  AddLabelFlag(app, flags);
  app.add_option("--address-file", flags.address_file,
                 "Write the address here once ready, and remove it at exit.")
      ->type_name("FILE");
  app.add_option(
         "--state-dir", flags.state_dir,
         "Keep published graphs and detached actors there, and start them again after a restart.")
      ->type_name("DIR");
  app.add_flag("--exit-with-stdin", flags.exit_with_stdin,
               "Stop when the pipe on standard input closes.");
  // How a client starts a daemon of its own; see client/private_daemon.h.
  app.add_flag("--private", flags.is_private)->group("");
  AddOperationFlags(app, flags);
  const CLI::Option* level =
      AddChoice(app, "--log-level", flags.log_level,
                {{"debug", LogLevel::kDebug},
                 {"info", LogLevel::kInfo},
                 {"warning", LogLevel::kWarning},
                 {"error", LogLevel::kError},
                 {"off", LogLevel::kOff}},
                "The least that is logged: debug, info, warning, error or off. The default is "
                "DAGLANE_LOG_LEVEL, or else info.")
          ->envname("DAGLANE_LOG_LEVEL")
          ->type_name("LEVEL");
  AddChoice(app, "--log-format", flags.log_format,
            {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
            "How each line of the log is written: text or json. The default is text.")
      ->type_name("FORMAT");
  AddClusterFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  // A private daemon shares its client's standard error.
  if (flags.is_private && level->empty()) flags.log_level = LogLevel::kOff;
  return flags;
}

}  // namespace daglane::daemon
