// What replicas are called.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace daglane {

// Replica 0 has its actor's own name, and so a name alone finds the actor.
inline std::string ReplicaName(std::string_view name, int replica) {
  return replica == 0 ? std::string(name) : absl::StrCat(name, "#", replica);
}

}  // namespace daglane
