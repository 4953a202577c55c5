// How a long wait learns that it is no longer wanted.
#pragma once

#include <chrono>
#include <functional>

#include "absl/status/status.h"

namespace daglane {

// Whether the caller has given up. A wait asks about every kCancelCheck.
using Cancelled = std::function<bool()>;

inline constexpr std::chrono::milliseconds kCancelCheck(20);

inline bool NeverCancelled() { return false; }

inline absl::Status CallCancelled() { return absl::CancelledError("the call was cancelled."); }

}  // namespace daglane
