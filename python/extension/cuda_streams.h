// Keeps PyTorch's current stream in order with the worker's, which is the default stream. They are
// the same unless the actor has chosen another.
#pragma once

#include <daglane/tensor.h>

#include "python/extension/interpreter.h"

namespace daglane::python {

inline constexpr int kNoGpu = -1;

// The ordinal of the GPU that this worker has opened, or kNoGpu. It is set by the latest
// EnterPython.
int CurrentGpu();

// These two need the GIL, and may raise. `gpu` is an ordinal.

// Call before Python code uses what the worker's stream has prepared.
void EnterPython(int gpu);

// Call after it has run. Also lets go of the tensors that it has dropped.
void LeavePython(int gpu);

// Takes a tensor on the GPU that Python has dropped, on any thread. Its memory is reused in the
// order of the worker's stream, so it is kept until that has caught up with PyTorch's.
void DropAfterLeaving(Tensor tensor);

}  // namespace daglane::python
