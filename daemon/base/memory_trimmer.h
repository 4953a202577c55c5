// Returns to the system the memory that a burst of requests has left in the allocators' free lists.
#pragma once

#include "core/async/event_loop.h"

namespace daglane::daemon {

// Nothing is trimmed until this is called. The trimming is done on `loop`.
void StartMemoryTrimmer(const EventLoop& loop);

// Any thread calls this after work that may have freed memory. The trim follows once there has been
// no such work for a second, or after half a minute of it. An idle daemon has no timer.
void ScheduleMemoryTrim();

}  // namespace daglane::daemon
