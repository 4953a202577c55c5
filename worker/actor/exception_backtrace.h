// Tracebacks for C++ exceptions.
//
// The stack is gone by the time an exception is caught. So the worker exports a function under the
// name __cxa_throw, which the libraries that it loads then call in place of their C++ runtime's. It
// notes the stack, and passes the exception on to that runtime. The worker's own runtime is a
// private copy, whose __cxa_throw has another name. A library that links its runtime statically may
// bypass this, and its errors then have no traceback.
#pragma once

#include <daglane/error.h>

namespace daglane::worker {

inline constexpr const char* kSystemCppRuntime = "libstdc++.so.6";

// `error` comes from an exception that this thread just caught, and holds its mangled type if that
// is known. Gives it a readable type and a traceback.
void DescribeLastThrow(ErrorInfo& error);

}  // namespace daglane::worker
