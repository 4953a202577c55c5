// Reduces arrays element by element, with the widest vectors that this processor has. The result
// does not depend on which those are.
#pragma once

#include <cstddef>
#include <span>

#include "core/ops/collective_spec.h"

namespace daglane {

// The type in which such elements are combined: float32 for bools and narrower floats.
DType WideType(DType dtype);

// Requires a reduction that CheckReduction allows for `elements`.
struct Combination {
  static Combination Of(const Collective& collective, DType elements) {
    const int divisor = collective.reduce == Reduction::kMean ? collective.size : 1;
    return {.reduce = collective.reduce,
            .elements = elements,
            .divisor = divisor,
            .scale = collective.scale};
  }

  Reduction reduce;
  DType elements;
  // Whether the inputs, and the output, are of the wide type rather than that one.
  bool wide_inputs = false;
  bool wide_output = false;
  // Applied last, in this order.
  int divisor = 1;
  double scale = 1;
};

// Goes from the first of `inputs`, of which there is at least one, to the last. `out` may be one of
// them.
void Combine(const Combination& how, std::span<const std::byte* const> inputs, size_t count,
             std::byte* out);

}  // namespace daglane
