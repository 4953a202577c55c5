// What the extension's parts share: the GIL, forks, and the package's Python half.
#pragma once

#include <cxxabi.h>
#include <daglane/value.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace daglane::python {

namespace nb = nanobind;

// Takes the GIL back, for the thread whose state that is.
inline void RestoreGil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // The interpreter is exiting, and would end this daemon thread by unwinding through code that
    // cannot allow that.
    while (true) pause();
  }
}

// Runs `body`, which must not touch Python, while other threads do.
template <class Body>
auto WithoutGil(const Body& body) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() { RestoreGil(state); }
  } const released;
  return body();
}

// A wait lets Python's signal handlers run this often, so that Ctrl-C seems immediate.
inline constexpr std::chrono::milliseconds kSignalCheck(40);

// An attribute of a module, which is never freed. Keep it in a variable that starts null, not in a
// function's static initialiser: importing can release the GIL, and another thread would then wait
// for the initialiser while holding it.
nb::handle Imported(nb::handle& cache, const char* module, const char* name);

// Takes the new reference that a function of Python's API returned, or raises if it failed.
inline nb::object Steal(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

// What a memoryview describes. The pointers in it last as long as the memoryview does.
inline Py_buffer BufferOf(nb::handle memory) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(memory.ptr(), &buffer, PyBUF_FULL_RO) != 0) throw nb::python_error();
  const Py_buffer described = buffer;
  PyBuffer_Release(&buffer);
  return described;
}

// Text that may not be UTF-8.
nb::str ToStr(std::string_view text);

// A Python exception's type, message, traceback and pickle.
ErrorInfo Describe(nb::handle exception);
ErrorInfo Describe(const nb::python_error& error);

// Raises the Python exception for an error value.
[[noreturn]] void Raise(const Value& error);
void Check(const absl::Status& status);

template <class T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// From now on, a forked child counts as such. gRPC's threads do not survive a fork, so the child
// can neither use its parent's handles nor open its own.
void WatchForks();
bool IsForkedChild();
void RefuseForkedChild();

// Destroying a handle may wait for the daemon, and in a forked child must not happen at all.
struct HandleDeleter {
  template <class T>
  void operator()(T* handle) const {
    if (!IsForkedChild()) WithoutGil([handle] { delete handle; });
  }
};

template <class T>
using Owned = std::unique_ptr<T, HandleDeleter>;

}  // namespace daglane::python
