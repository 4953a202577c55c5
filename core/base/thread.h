// Starting threads, with a status in place of an exception when the system has none to give.
#pragma once

#include <pthread.h>

#include <system_error>
#include <thread>
#include <utility>

#include "core/base/status.h"

namespace daglane {

// The error for a thread or a process that the system has refused to start.
inline absl::Status OutOfThreads(std::string_view what) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot start ", what,
      ", because this user or container may have no more threads. Raise `ulimit -u` or pids.max."));
}

// Takes what std::jthread does. `name` is what ps and debuggers show, and has at most 15 bytes.
template <class... Arguments>
absl::StatusOr<std::jthread> StartThread(const char* name, Arguments&&... arguments) try {
  std::jthread thread(std::forward<Arguments>(arguments)...);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
} catch (const std::system_error&) {
  return OutOfThreads("a thread");
}

// The same, for a thread that nobody joins.
template <class... Arguments>
absl::Status StartDetachedThread(const char* name, Arguments&&... arguments) {
  ASSIGN_OR_RETURN(std::jthread thread, StartThread(name, std::forward<Arguments>(arguments)...));
  thread.detach();
  return absl::OkStatus();
}

}  // namespace daglane
