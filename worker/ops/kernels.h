// The loops behind the built-in ops.
//
// Their arguments have passed the op's rules, are contiguous, and are of one type that the
// processor computes in: an integer, float32, float64 or a complex. `out` has the result's shape,
// which is not empty, and is the caller's to overwrite.
#pragma once

#include <daglane/tensor.h>

#include <optional>

#include "absl/status/status.h"
#include "core/ops/shape_inference.h"

namespace daglane::worker {

// Runs the op's loop on arguments of any type, which it combines as `common`.
absl::Status RunOnCpu(Op op, std::span<const Tensor> in, std::optional<int64_t> dim, DType common,
                      const Tensor& out);

// add, sub and mul. Integers wrap.
void Arithmetic(Op op, const Tensor& a, const Tensor& b, const Tensor& out);

// relu, and gelu in its exact form.
void Activation(Op op, const Tensor& x, const Tensor& out);

void Softmax(const Tensor& x, int64_t dim, const Tensor& out);

// As in NumPy, the first of equals wins, and NaN beats everything. `out` is int64.
void Argmax(const Tensor& x, std::optional<int64_t> dim, const Tensor& out);

// OpenBLAS is loaded on demand, so that workers without `linear` pay for neither its threads nor
// its start-up. Linear requires that LoadBlas has succeeded.
absl::Status LoadBlas();
absl::Status Linear(const Tensor& x, const Tensor& weight, const Tensor* bias, const Tensor& out,
                    bool is_packed = false);

template <class T>
T* ElementsOf(const Tensor& tensor) {
  return static_cast<T*>(tensor.raw().data);
}

}  // namespace daglane::worker
