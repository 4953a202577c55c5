// Python actors, run by the same loop as C++ ones.
#pragma once

#include <nanobind/nanobind.h>
#include "transport/process_group/raise_log.h"

namespace daglane::python {

void BindWorker(nanobind::module_& module);

// That of the call or task that this thread is in.
group::ExecutionId CurrentExecutionId();

}  // namespace daglane::python
