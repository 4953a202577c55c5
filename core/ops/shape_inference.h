// The built-in ops, and the type of each one's result. The compiler applies these rules to what it
// knows, and the worker to the real arguments, so both refuse the same things in the same words.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/value/value_type.h"

namespace daglane {

enum class Op { kIdentity, kAdd, kSub, kMul, kRelu, kGelu, kSoftmax, kArgmax, kLinear };

struct OpSignature {
  Op op;
  std::string_view name;
  size_t min_args;
  size_t max_args;
  bool takes_dim;
};

inline constexpr size_t kMaxOpArgs = 3;

// Whether each element of its result follows from one element of each argument.
inline bool IsElementwise(Op op) { return op >= Op::kAdd && op <= Op::kGelu; }

std::span<const OpSignature> AllOps();

// Null if there is no such op. Case does not matter.
const OpSignature* FindOp(std::string_view name);

// The dtype in which NumPy would combine two values whose dtypes are known.
DType PromoteTypes(const ValueType& a, const ValueType& b);

// Requires as many arguments as the op takes. Without `dim`, softmax works along the last dimension
// and argmax over all elements.
absl::StatusOr<ValueType> ResultType(Op op, std::span<const ValueType> args,
                                     std::optional<int64_t> dim);

}  // namespace daglane
