// Reading the steps of a request.
#pragma once

#include "python/extension/interpreter.h"

namespace daglane::python {

void BindStream(nb::module_& module);

}  // namespace daglane::python
