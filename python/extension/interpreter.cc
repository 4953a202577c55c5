#include "python/extension/interpreter.h"

#include <pthread.h>

#include "core/value/error_value.h"

namespace daglane::python {
namespace {

bool forked = false;

}  // namespace

nb::handle Imported(nb::handle& cache, const char* module, const char* name) {
  if (!cache.is_valid()) cache = nb::object(nb::module_::import_(module).attr(name)).release();
  return cache;
}

nb::str ToStr(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

ErrorInfo Describe(const nb::python_error& error) {
  // Before Python 3.12, the exception may have yet to be made, and lacks its traceback.
  PyObject* type = nullptr;
  PyObject* raised = nullptr;
  PyObject* traceback = nullptr;
  nb::python_error(error).restore();
  PyErr_Fetch(&type, &raised, &traceback);
  PyErr_NormalizeException(&type, &raised, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(raised, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Describe(nb::steal(raised));
}

ErrorInfo Describe(nb::handle exception) {
  static nb::handle describe;
  const nb::object parts = Imported(describe, "daglane._errors", "describe")(exception);
  auto part = [&](int index) {
    const auto bytes = nb::cast<nb::bytes>(parts[index]);
    return std::string(bytes.c_str(), bytes.size());
  };
  return {.code = static_cast<ErrorCode>(nb::cast<int>(parts[4])),
          .message = part(1),
          .type = part(0),
          .traceback = part(2),
          .pickled = part(3)};
}

void Raise(const Value& error) {
  static nb::handle make_exception;
  const ErrorInfo info = UnpackError(error);
  const nb::object exception = Imported(make_exception, "daglane._errors", "make_exception")(
      static_cast<int>(info.code), ToStr(info.message), ToStr(info.task), ToStr(info.actor),
      ToStr(info.node), ToStr(info.traceback), nb::bytes(info.pickled.data(), info.pickled.size()));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void Check(const absl::Status& status) {
  if (!status.ok()) Raise(ToErrorValue(status));
}

void WatchForks() {
  [[maybe_unused]] static const int kOnce = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool IsForkedChild() { return forked; }

void RefuseForkedChild() {
  if (!forked) return;
  Check(absl::UnavailableError(
      "this process was forked from one that uses Daglane, and cannot use it too. Start it with "
      "multiprocessing's 'spawn' method, and find actors and graphs there by name."));
}

}  // namespace daglane::python
