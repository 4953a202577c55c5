// The process's environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace daglane {

// Empty if it is not set.
inline std::string FromEnvironment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

}  // namespace daglane
