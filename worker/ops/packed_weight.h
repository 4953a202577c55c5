// A matrix product whose weight is rearranged once, when it is loaded.
//
// BLAS rearranges a weight in every call, and waits for it to come from memory meanwhile. For the
// few hundred rows of an inference request, that takes about a quarter of its time.
#pragma once

#include <daglane/tensor.h>

namespace daglane::worker {

// A packed weight has the type of the original, [out, in]. Each panel of this many rows is stored
// transposed, and the rows that are left over stay as they were.
inline constexpr int64_t kPanelRows = 64;

// Whether this processor can run MultiplyByPanels, which needs AVX-512.
bool CanMultiplyByPanels();

// Requires a matrix of float32.
Tensor PackWeight(const Tensor& weight);

// Sets the columns of `out` that the panels stand for. All are of float32, and `bias` may be null.
void MultiplyByPanels(const Tensor& x, const Tensor& packed, const Tensor* bias, const Tensor& out);

}  // namespace daglane::worker
