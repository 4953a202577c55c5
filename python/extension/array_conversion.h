// Tensors to and from NumPy, by the buffer protocol, and PyTorch, by DLPack. Neither way copies.
#pragma once

#include <daglane/tensor.h>

#include "python/extension/cuda_streams.h"

namespace daglane::python {

// A view of a NumPy array or scalar or of a PyTorch tensor, with its Python type set; or null if
// the object is something else, or an array that a Tensor cannot stand for. The view is valid while
// `keeper` is. It imports neither library. A tensor on a GPU is viewed on the one with the ordinal
// `gpu`, or if that is kNoGpu, copied to the host.
Value ViewArray(nb::handle object, int gpu, nb::object& keeper);

// An object of the tensor's Python type. Unless it is `writable`, NumPy gets a read-only array, and
// PyTorch, which has no such thing, a copy. Floats that NumPy lacks, and tensors on the GPU, always
// go to PyTorch.
nb::object WrapTensor(Tensor tensor, bool writable);

// Adds the type behind WrapTensor's arrays.
void BindArrays(nb::module_& module);

}  // namespace daglane::python
