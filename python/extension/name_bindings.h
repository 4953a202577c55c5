// The table behind daglane._snapshot, which is checked whenever a definition is sent or received.
#pragma once

#include "python/extension/interpreter.h"

namespace daglane::python {

void BindNameBindings(nb::module_& module);

}  // namespace daglane::python
