// Where a daemon learns who its peers are. Daglane keeps no such list: it asks whenever it needs
// one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/rpc/address.h"

namespace daglane::daemon {

struct Member {
  // Empty if only the daemon there can say.
  std::string name;
  // Empty if it is not known yet.
  std::string address;
  // The name in its certificate, if that is not its host.
  std::string tls_name;
};

// It may list this daemon too.
using Discovery = std::function<absl::StatusOr<std::vector<Member>>()>;

// The nodes of a cluster file, as it is at each call.
Discovery DiscoverInFile(std::string path);

// A daemon at `service`'s port on each address that its host has in DNS.
Discovery DiscoverInDns(client::Address service);

}  // namespace daglane::daemon
