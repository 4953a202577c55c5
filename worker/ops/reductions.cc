#include <algorithm>
#include <cmath>

#include "core/value/element_types.h"
#include "worker/ops/kernels.h"
#include "worker/ops/loops.h"

namespace daglane::worker {
namespace {

template <class T>
size_t PositionOfMax(const T* x, const Lanes& lanes) {
  size_t best = 0;
  for (size_t i = 0; i < lanes.length; ++i) {
    const T value = x[i * lanes.stride];
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(value)) return i;
    }
    if (value > x[best * lanes.stride]) best = i;
  }
  return best;
}

template <class T>
void SoftmaxLane(const T* x, const Lanes& lanes, T* out) {
  const T largest = x[PositionOfMax(x, lanes) * lanes.stride];
  const size_t end = lanes.length * lanes.stride;
  double sum = 0;
  for (size_t at = 0; at < end; at += lanes.stride) sum += out[at] = std::exp(x[at] - largest);
  for (size_t at = 0; at < end; at += lanes.stride) out[at] /= static_cast<T>(sum);
}

}  // namespace

void Softmax(const Tensor& x, int64_t dim, const Tensor& out) {
  const Lanes lanes(x, dim);
  VisitDType(x.dtype(), [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      for (size_t lane = 0; lane < lanes.count; ++lane) {
        SoftmaxLane(ElementsOf<T>(x) + lanes.Start(lane), lanes,
                    ElementsOf<T>(out) + lanes.Start(lane));
      }
    }
  });
}

void Argmax(const Tensor& x, std::optional<int64_t> dim, const Tensor& out) {
  const Lanes lanes(x, dim);
  VisitDType(x.dtype(), [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      for (size_t lane = 0; lane < lanes.count; ++lane) {
        ElementsOf<int64_t>(out)[lane] =
            static_cast<int64_t>(PositionOfMax(ElementsOf<T>(x) + lanes.Start(lane), lanes));
      }
    }
  });
}

}  // namespace daglane::worker
