// Python actors, run by the same loop as C++ ones.
#pragma once

#include <nanobind/nanobind.h>

namespace daglane::python {

void BindWorker(nanobind::module_& module);

}  // namespace daglane::python
