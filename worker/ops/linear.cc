#include <cblas.h>
#include <dlfcn.h>

#include <algorithm>
#include <limits>

#include "core/base/status.h"
#include "worker/ops/kernels.h"
#include "worker/ops/ops.h"
#include "worker/ops/packed_weight.h"

namespace daglane::worker {
namespace {

// The bundled copy, whose file and symbols have private names; see tools/bazel/isolate.py.
struct Blas {
  template <class Function>
  static Function* Find(void* library, const char* name) {
    return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  }

  void* library = dlopen("libdaglane-openblas.so.0", RTLD_NOW | RTLD_LOCAL);
  std::string failure = library == nullptr ? dlerror() : "it lacks the CBLAS functions";
  decltype(&cblas_sgemm) sgemm = Find<decltype(cblas_sgemm)>(library, "daglane.cblas_sgemm");
  decltype(&cblas_dgemm) dgemm = Find<decltype(cblas_dgemm)>(library, "daglane.cblas_dgemm");
  decltype(&cblas_sgemv) sgemv = Find<decltype(cblas_sgemv)>(library, "daglane.cblas_sgemv");
  decltype(&cblas_dgemv) dgemv = Find<decltype(cblas_dgemv)>(library, "daglane.cblas_dgemv");
  decltype(&openblas_get_num_threads) num_threads =
      Find<decltype(openblas_get_num_threads)>(library, "daglane.openblas_get_num_threads");
};

const Blas& GetBlas() {
  static const Blas kBlas;
  return kBlas;
}

// Sets the columns of `out` from `first` on.
template <class T, class Gemm, class Gemv>
void Multiply(const Tensor& x, const Tensor& weight, const Tensor* bias, const Tensor& out,
              int64_t first, Gemm gemm, Gemv gemv) {
  const auto stride = static_cast<blasint>(weight.shape()[0]);
  const auto columns = static_cast<blasint>(stride - first);
  const auto inner = static_cast<blasint>(weight.shape()[1]);
  const auto rows = static_cast<blasint>(out.num_elements() / stride);
  const T* w = ElementsOf<T>(weight) + (first * inner);
  T* y = ElementsOf<T>(out) + first;
  if (bias != nullptr) {
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(ElementsOf<T>(*bias) + first, columns, y + (row * stride));
  } else if (inner == 0) {
    std::fill_n(y, out.num_elements(), 0);
  }
  if (inner == 0 || columns == 0) return;
  const T keep = bias != nullptr ? 1 : 0;
  // For one row, gemm would spend most of its time packing the weight.
  if (rows == 1) {
    gemv(CblasRowMajor, CblasNoTrans, columns, inner, 1, w, inner, ElementsOf<T>(x), 1, keep, y, 1);
  } else {
    gemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, columns, inner, 1, ElementsOf<T>(x), inner,
         w, inner, keep, y, stride);
  }
}

}  // namespace

absl::Status LoadBlas() {
  const Blas& blas = GetBlas();
  if (blas.sgemm && blas.dgemm && blas.sgemv && blas.dgemv && blas.num_threads)
    return absl::OkStatus();
  return absl::UnavailableError("linear needs OpenBLAS: " + blas.failure);
}

bool PrefersPackedWeights() {
  return CanMultiplyByPanels() && LoadBlas().ok() && GetBlas().num_threads() == 1;
}

absl::Status Linear(const Tensor& x, const Tensor& weight, const Tensor* bias, const Tensor& out,
                    bool is_packed) {
  const auto rows = static_cast<int64_t>(out.num_elements()) / weight.shape()[0];
  if (std::max({rows, weight.shape()[0], weight.shape()[1]}) >
      std::numeric_limits<blasint>::max()) {
    return BadArgument("OpenBLAS cannot take a matrix with 2^31 or more rows or columns");
  }
  const Blas& blas = GetBlas();
  if (is_packed) MultiplyByPanels(x, weight, bias, out);
  const int64_t first = is_packed ? weight.shape()[0] / kPanelRows * kPanelRows : 0;
  out.dtype() == DType::kFloat32
      ? Multiply<float>(x, weight, bias, out, first, blas.sgemm, blas.sgemv)
      : Multiply<double>(x, weight, bias, out, first, blas.dgemm, blas.dgemv);
  return absl::OkStatus();
}

}  // namespace daglane::worker
