// Reports where a worker's threads are: when one of them crashes, and when the daemon asks.
//
// Either way, the thread runs a signal handler that writes to the report in the worker's status
// file. That needs neither the GIL nor any other help from the actor, and outlasts the process.
#pragma once

#include <functional>
#include <string>

#include "core/base/file.h"
#include "worker/status/status_page.h"

namespace daglane::worker {

// Installs a handler for the signal, which writes the calling thread's interpreted stack to the
// descriptor. Python's faulthandler.register is such a function.
using RegisterInterpreter = std::function<void(int signal, int fd)>;

// Call it once, from the main thread. `register_interpreter` may be null.
void StartStackReporter(UniqueFd status_file, StatusPage& status,
                        const RegisterInterpreter& register_interpreter);

// Call it before the interpreter ends, since that frees what its handler uses.
void ForgetInterpreter();

// The stacks of the threads that can run the actor's code. It interrupts each with a signal, so a
// system call that one is in may fail with EINTR. One thread at a time may call it.
std::string ReportAllStacks();

}  // namespace daglane::worker
