// How the client library knows that it runs inside an actor's method, which therefore cannot wait
// for that actor. The worker and the library may be separate copies of the code, so the worker says
// so in its environment.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/base/environment.h"
#include "core/base/text.h"

namespace daglane {

inline constexpr const char* kOwnActorVariable = "DAGLANE_WORKER";

// The process is part of the value, since the worker's children inherit it.
inline std::string OwnActorLabel(std::string_view actor) {
  return absl::StrCat(getpid(), ":", Printable(actor));
}

// Call it before the worker starts a thread.
inline void AnnounceOwnActor(std::string_view actor) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  setenv(kOwnActorVariable, OwnActorLabel(actor).c_str(), /*replace=*/1);
}

inline bool IsOwnActor(std::string_view actor) {
  return FromEnvironment(kOwnActorVariable) == OwnActorLabel(actor);
}

// A worker runs its actor on its main thread. The actor's other threads may wait for it.
inline bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }

}  // namespace daglane
