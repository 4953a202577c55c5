// cuBLAS. It is loaded on demand, so that workers without `linear` are spared its size.
#pragma once

#include <cublas_v2.h>
#include <daglane/tensor.h>

#include "transport/cuda/library.h"

namespace daglane::worker {

class CudaBlas {
 public:
  static absl::StatusOr<CudaBlas> Load(const cuda::LibraryFolders& folders);

  // out = x * transpose(weight), plus what `out` holds if `accumulate`, on the compute stream. All
  // are of one type: float16, bfloat16, float32 or float64. None is empty.
  absl::Status Multiply(const Tensor& x, const Tensor& weight, const Tensor& out,
                        bool accumulate) const;

 private:
  CudaBlas() = default;

  cublasHandle_t handle_ = nullptr;
  decltype(&cublasGemmEx_64) gemm_ = nullptr;
};

}  // namespace daglane::worker
