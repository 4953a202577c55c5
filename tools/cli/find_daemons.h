// Which daemons a command looks at, if it only looks and has been given no address. They are the
// default one, and the private daemons of this user's scripts and notebooks.
#pragma once

#include <string>
#include <vector>

#include "client/rpc/daemon_stub.h"
#include "tools/cli/commands.h"

namespace daglane::cli {

struct FoundDaemon {
  client::DaemonStub rpc;
  // A line that names it. It is empty where there can be no doubt which daemon is meant.
  std::string heading;
};

// The daemon that the flags name, or else those that answer, with the default one first. There is
// at least one. JSON is about one daemon, so then there is no more.
absl::StatusOr<std::vector<FoundDaemon>> FindDaemons(const Flags& flags);

// The one of those that has the graph or actor that the flags name. If none has, it is the first.
absl::StatusOr<client::DaemonStub> FindDaemonWithTarget(const Flags& flags);

}  // namespace daglane::cli
