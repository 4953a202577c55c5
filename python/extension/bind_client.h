// Sessions, and the handles of actors and graphs.
#pragma once

#include <nanobind/nanobind.h>

namespace daglane::python {

void BindClient(nanobind::module_& module);

}  // namespace daglane::python
