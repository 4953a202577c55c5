// A stand-in for cuBLAS: the textbook product of column-major matrices. See standin.h.
#include <cublas_v2.h>

#include "core/value/element_types.h"
#include "tests/gpu/standin/standin.h"

namespace daglane::standin {
namespace {

struct Matrix {
  template <class T>
  T& At(int64_t row, int64_t column) const {
    const int64_t index = transposed ? column + (row * leading) : row + (column * leading);
    return *static_cast<T*>(StandinHostAddress(static_cast<const T*>(data) + index, sizeof(T)));
  }

  const void* data;
  int64_t leading;
  bool transposed;
};

template <class T, class Out = T>
void Multiply(int64_t m, int64_t n, int64_t k, double alpha, Matrix a, Matrix b, double beta,
              Matrix c) {
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      Out& out = c.At<Out>(row, column);
      double sum = beta == 0 ? 0 : beta * ConvertElement<double>(out);
      for (int64_t i = 0; i < k; ++i)
        sum += alpha * ConvertElement<double>(a.At<T>(row, i)) *
               ConvertElement<double>(b.At<T>(i, column));
      out = ConvertElement<Out>(sum);
    }
  }
}

}  // namespace
}  // namespace daglane::standin

namespace standin = daglane::standin;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  CUdevice device = 0;
  *handle = nullptr;
  return cuCtxGetDevice(&device) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                                 : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t, cublasOperation_t a_op, cublasOperation_t b_op,
                               int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, int64_t lda, const void* b, cudaDataType b_type,
                               int64_t ldb, const void* beta, void* c, cudaDataType type,
                               int64_t ldc, cublasComputeType_t precision, cublasGemmAlgo_t) {
  const bool wide = type == CUDA_R_64F;
  const bool is_mixed = a_type == CUDA_R_16F && type == CUDA_R_32F;
  if ((a_type != type && !is_mixed) || b_type != a_type ||
      wide != (precision == CUBLAS_COMPUTE_64F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (lda < (a_op == CUBLAS_OP_N ? m : k) || ldb < (b_op == CUBLAS_OP_N ? k : n) || ldc < m)
    return CUBLAS_STATUS_INVALID_VALUE;
  auto scalar = [&](const void* at) {
    return wide ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const auto multiply = wide                 ? standin::Multiply<double>
                        : is_mixed           ? standin::Multiply<daglane::Float16, float>
                        : type == CUDA_R_32F ? standin::Multiply<float>
                        : type == CUDA_R_16F ? standin::Multiply<daglane::Float16>
                                             : standin::Multiply<daglane::BFloat16>;
  const CUresult result =
      standin::Enqueue(nullptr, [=, times = scalar(alpha), keep = scalar(beta)] {
        multiply(m, n, k, times, {a, lda, a_op != CUBLAS_OP_N}, {b, ldb, b_op != CUBLAS_OP_N}, keep,
                 {c, ldc, false});
      });
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
