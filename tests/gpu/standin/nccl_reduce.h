// The arithmetic of the stand-in's collectives.
#pragma once

#include <nccl.h>

#include <algorithm>
#include <optional>

#include "core/value/element_types.h"

namespace daglane::standin {

inline std::optional<DType> DTypeOf(ncclDataType_t type) {
  constexpr std::array kTypes = {DType::kInt8,    DType::kUInt8,   DType::kInt32,   DType::kUInt32,
                                 DType::kInt64,   DType::kUInt64,  DType::kFloat16, DType::kFloat32,
                                 DType::kFloat64, DType::kBFloat16};
  return static_cast<size_t>(type) < kTypes.size() ? std::optional(kTypes[type]) : std::nullopt;
}

// `parts` holds each rank's `count` elements in turn.
inline void Reduce(ncclRedOp_t op, DType dtype, const void* parts, int size, size_t count,
                   void* out) {
  VisitDType(dtype, [&]<class T>(T) {
    using Number = std::conditional_t<std::is_integral_v<T>, T, double>;
    for (size_t i = 0; i < count; ++i) {
      auto part = [&](int rank) {
        return ConvertElement<Number>(static_cast<const T*>(parts)[(rank * count) + i]);
      };
      Number result = part(0);
      for (int rank = 1; rank < size; ++rank) {
        result = static_cast<Number>(op == ncclProd  ? result * part(rank)
                                     : op == ncclMin ? std::min(result, part(rank))
                                     : op == ncclMax ? std::max(result, part(rank))
                                                     : result + part(rank));
      }
      static_cast<T*>(out)[i] = ConvertElement<T>(op == ncclAvg ? result / size : result);
    }
  });
}

}  // namespace daglane::standin
