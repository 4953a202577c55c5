// Works out from daglaned's flags and surroundings what it is called, where it listens, who its
// peers are and whom it lets in. It refuses what would be unsafe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/api/grpc_server.h"

namespace daglane::daemon {

struct Flags {
  std::vector<std::string> listen;
  std::string node;
  std::string address_file;

  std::string cluster_file;
  std::string peers;
  uint16_t first_port = 0;
  uint16_t data_port = 0;
  std::string peer_timeout;
  FileCache::Options cache;

  client::CredentialFiles credentials;
  std::string tls_cert;
  std::string tls_key;
  bool allow_plaintext = false;

  std::optional<uint64_t> shm_budget;
  double grace_seconds = 10;
  std::string metrics;

  bool exit_with_stdin = false;
  bool is_private = false;
};

struct Config {
  static absl::StatusOr<Config> From(const Flags& flags);

  std::string node;
  // At least one of these two.
  std::optional<client::Address> socket;
  std::optional<client::Address> port;
  // The host by which others reach `port`.
  std::string advertised_host;
  // All but the first node of a Slurm step leave the address file to it.
  bool announces = true;
  ServerAuth auth;
  PeerConnections::Options peers;
};

}  // namespace daglane::daemon
