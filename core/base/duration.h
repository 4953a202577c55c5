// Durations as people write them in flags.
#pragma once

#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"

namespace daglane {

// "0.02" for "20ms". Any text that is not a number with a unit stays as it is, so that a bare
// number is seconds.
inline std::string DurationToSeconds(const std::string& text) {
  absl::Duration duration;
  return absl::ParseDuration(text, &duration)
             ? absl::StrFormat("%.9f", absl::ToDoubleSeconds(duration))
             : text;
}

}  // namespace daglane
