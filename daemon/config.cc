#include "daemon/config.h"

#include <arpa/inet.h>

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/cluster/slurm_discovery.h"
#include "daemon/data/sockets.h"
#include "daemon/node/hardware.h"

namespace daglane::daemon {
namespace {

using client::Address;

absl::Status ReadListeners(const Flags& flags, Config& config) {
  for (const std::string& text : flags.listen) {
    ASSIGN_OR_RETURN(Address address, Address::Parse(text));
    std::optional<Address>& place = address.is_tcp() ? config.port : config.socket;
    if (place)
      return BadArgument("--listen can name one Unix socket and one HOST:PORT, but no more.");
    place = std::move(address);
  }
  return absl::OkStatus();
}

// A machine often finds its own name at a loopback address, where no other could reach it.
Address WhereToListen(Address listed) {
  in6_addr ignored{};
  const bool is_numeric = inet_pton(AF_INET, listed.host.c_str(), &ignored) == 1 ||
                          inet_pton(AF_INET6, listed.host.c_str(), &ignored) == 1;
  if (!is_numeric && listed.host != "localhost") listed.host = "0.0.0.0";
  return listed;
}

absl::Status FindOwnEntry(const Flags& flags, std::span<const Member> members, Config& config) {
  if (config.node.empty() && config.port) {
    const auto own = std::ranges::find(members, config.port->ToString(), &Member::address);
    if (own != members.end()) config.node = own->name;
  }
  if (config.node.empty()) config.node = HostName();
  const auto own = std::ranges::find(members, config.node, &Member::name);
  if (own == members.end() || own->address.empty()) {
    if (!flags.listen.empty()) return absl::OkStatus();
    return BadArgument("the cluster has no address for node ", Quote(config.node),
                       ". Say which this is with --node, or give --listen.");
  }
  ASSIGN_OR_RETURN(const Address listed, Address::Parse(own->address));
  config.advertised_host = listed.host;
  if (!config.port) config.port = WhereToListen(listed);
  return absl::OkStatus();
}

// With no token, srun has merely started a plain daemon if that is alone or has a socket to itself.
bool TakesSlurmStep(const Flags& flags, const Config& config) {
  const bool has_token = !flags.credentials.WithDefaults().token.empty();
  if (flags.is_private || config.port) return false;
  return has_token ? SlurmStepSize() >= 1 : SlurmStepSize() >= 2 && flags.listen.empty();
}

absl::Status FindPeers(const Flags& flags, Config& config) {
  Discovery& discovery = config.peers.discovery;
  if (!flags.peers.empty()) {
    ASSIGN_OR_RETURN(const Address service, Address::Parse(flags.peers));
    if (!service.is_tcp()) return BadArgument("--peers takes NAME:PORT.");
    discovery = DiscoverInDns(service);
    if (!config.port) config.port = {.host = "0.0.0.0", .port = service.port};
    return absl::OkStatus();
  }
  if (!flags.cluster_file.empty()) {
    discovery = DiscoverInFile(flags.cluster_file);
  } else if (TakesSlurmStep(flags, config)) {
    if (!flags.node.empty())
      return BadArgument("under srun, Slurm names the nodes, so leave out --node.");
    ASSIGN_OR_RETURN(const SlurmStep step, SlurmStep::Find(flags.first_port));
    config.node = step.own_name;
    config.announces = !step.members.empty() && step.members[0].name == step.own_name;
    discovery = [members = step.members] { return members; };
  } else {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<Member> members, discovery());
  return FindOwnEntry(flags, members, config);
}

absl::Status Secure(const Flags& flags, Config& config) {
  if (!config.port && !flags.execute_token_file.empty())
    return BadArgument(
        "--execute-token-file needs a TCP port in --listen, since a Unix socket takes no token.");
  if (!config.port && config.peers.discovery == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(config.peers.credentials, client::Credentials::Load(flags.credentials));
  ServerAuth& auth = config.auth;
  auth.token = config.peers.credentials.token;
  if (auth.token.empty()) {
    return BadArgument(
        "whoever reaches a daemon can run code as you, so TCP needs a token. Make one with "
        "`(umask 077; openssl rand -hex 32 >token)`, and give every node --token-file.");
  }
  if (!config.port) return absl::OkStatus();
  if (!flags.execute_token_file.empty()) {
    ASSIGN_OR_RETURN(auth.execute_token, client::ReadToken(flags.execute_token_file));
    if (auth.execute_token == auth.token)
      return BadArgument("the execute token must differ from the one in --token-file.");
  }
  std::string& authorities = config.peers.credentials.tls_ca;
  if (!flags.tls_cert.empty()) {
    ASSIGN_OR_RETURN(auth.certificate, client::ReadPem(flags.tls_cert, "certificate"));
    ASSIGN_OR_RETURN(auth.key, client::ReadPem(flags.tls_key, "key"));
    if (authorities.empty()) authorities = auth.certificate;
  } else if (!authorities.empty()) {
    return BadArgument(
        "with --tls-ca or DAGLANE_TLS_CA, a daemon needs --tls-cert and --tls-key too.");
  } else if (!flags.allow_plaintext && !IsLoopback(*config.port)) {
    return BadArgument(
        "other machines could reach ", config.port->ToString(),
        ", and read the token on its way. Give --tls-cert and --tls-key, or on a network "
        "that you trust, --allow-plaintext.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> Config::From(const Flags& flags) {
  Config config{.node = flags.node};
  ASSIGN_OR_RETURN(config.peers.timeout, client::PeerTimeout(flags.peer_timeout));
  RETURN_IF_ERROR(ReadListeners(flags, config));
  RETURN_IF_ERROR(FindPeers(flags, config));
  RETURN_IF_ERROR(Secure(flags, config));
  if (!config.port && !config.socket) {
    ASSIGN_OR_RETURN(config.socket, Address::Parse(client::kDefaultAddress));
  }
  if (config.port && config.advertised_host.empty())
    config.advertised_host = config.port->is_wildcard() ? HostName() : config.port->host;
  return config;
}

}  // namespace daglane::daemon
