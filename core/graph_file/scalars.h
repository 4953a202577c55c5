// What unquoted text means, by the core schema of YAML 1.2.
#pragma once

#include <daglane/value.h>

#include <string_view>

#include "absl/status/statusor.h"

namespace daglane::client {

// A bool, an integer, a float, or else a string. Fails for an integer that int64 cannot hold.
absl::StatusOr<Value> PlainScalar(std::string_view text);

}  // namespace daglane::client
