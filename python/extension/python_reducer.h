// Reducers written in Python.
#pragma once

#include "core/ops/reducer_registry.h"

namespace daglane::python {

// Its parameters are a daglane.collective.Reducer, as cloudpickle's bytes.
ReducerFactory PythonReducers();

}  // namespace daglane::python
