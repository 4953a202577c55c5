// Works out from daglaned's flags and surroundings what it is called, where it listens, who its
// peers are and whom it lets in. It refuses what would be unsafe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/api/auth.h"
#include "daemon/cluster/peer_connections.h"
#include "daemon/flags.h"

namespace daglane::daemon {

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
