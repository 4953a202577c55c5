// JSON text to a Value.
#pragma once

#include <daglane/value.h>

#include <string_view>

#include "absl/status/statusor.h"

namespace daglane::cli {

// `2` is an integer and `2.0` a float. A duplicate key, or an integer that int64 cannot hold, is
// refused.
absl::StatusOr<Value> ReadJson(std::string_view text);

}  // namespace daglane::cli
