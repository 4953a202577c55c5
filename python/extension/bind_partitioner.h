// The compiler's partitioner, for the importer of PyTorch modules.
#pragma once

#include <nanobind/nanobind.h>

namespace daglane::python {

void BindPartitioner(nanobind::module_& module);

}  // namespace daglane::python
