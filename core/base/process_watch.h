// Hearing of a process's end through a descriptor.
#pragma once

#include "core/base/file.h"

namespace daglane {

// A descriptor that becomes readable when the process has ended. It does not reap a child.
//
// It is a pidfd where the kernel has those. Linux before 5.3 and older gVisor do not, and there a
// thread watches the process. That thread hears of a child's end at once, and of any other
// process's end within a tenth of a second.
absl::StatusOr<UniqueFd> WatchProcess(int pid);

// Whether a signal or a debugger has stopped it.
bool IsProcessStopped(int pid);

}  // namespace daglane
