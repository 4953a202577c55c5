// Where private daemons listen. Each has a folder of its own in TMPDIR, or else in /tmp.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane::client {

absl::StatusOr<std::string> MakePrivateFolder();

// That of the daemon that has the folder.
std::string PrivateAddress(const std::string& folder);

// Those in this user's folders, in order. A daemon that was killed may have left its folder behind.
std::vector<std::string> ListPrivateAddresses();

}  // namespace daglane::client
