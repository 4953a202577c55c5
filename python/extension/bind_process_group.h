// One rank of a process group, for daglane.torch's backend of torch.distributed.
#pragma once

#include "python/extension/interpreter.h"

namespace daglane::python {

void BindProcessGroup(nb::module_& module);

}  // namespace daglane::python
