// Lets Python call C++ with neither a frame of its own nor nanobind's dispatch, which together
// would be a quarter of a round trip. Only the plainest form of a call takes such a shortcut.
#pragma once

#include <span>

#include "python/extension/interpreter.h"

namespace daglane::python {

struct Call {
  nb::handle self;
  std::span<PyObject* const> args;
  // The names of the keyword arguments, whose values follow `args`. Null if there are none.
  PyObject* keywords;

  // Makes the same call of the function that handles every form.
  nb::object Forward(nb::handle function) const {
    PyObject* result = PyObject_Vectorcall(function.ptr(), args.data(), args.size(), keywords);
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }
};

// `doc` starts with the signature, as for any function in C.
template <nb::object (*Body)(const Call&)>
PyMethodDef Shortcut(const char* name, const char* doc) {
  auto enter = [](PyObject* self, PyObject* const* args, Py_ssize_t count,
                  PyObject* keywords) noexcept -> PyObject* {
    try {
      return Body({self, {args, static_cast<size_t>(count)}, keywords}).release().ptr();
    } catch (...) {
      // By way of nanobind, which knows what Python exception each stands for.
      auto rethrow = [thrown = std::current_exception()] { std::rethrow_exception(thrown); };
      return PyObject_CallNoArgs(nb::cpp_function(rethrow).ptr());
    }
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+enter)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

}  // namespace daglane::python
