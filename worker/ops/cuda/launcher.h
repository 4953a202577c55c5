// Puts the built-in ops on the compute stream. See GpuBackend for its contract.
#pragma once

#include <optional>

#include "core/ops/shape_inference.h"
#include "transport/cuda/device.h"
#include "worker/ops/cuda/arguments.h"
#include "worker/ops/cuda/blas.h"

namespace daglane::worker {

class Launcher {
 public:
  explicit Launcher(cuda::LibraryFolders folders) : library_folders_(std::move(folders)) {}

  absl::Status Prepare(Op op);
  absl::Status Run(Op op, std::span<const Tensor> in, std::optional<int64_t> dim, DType common,
                   const Tensor& out) const;

 private:
  absl::Status Map(kernels::Function function, const Tensor& a, const Tensor& b, DType common,
                   const Tensor& out) const;
  absl::Status Reduce(bool softmax, const Tensor& x, std::optional<int64_t> dim, DType common,
                      const Tensor& out) const;
  absl::Status Linear(std::span<const Tensor> in, DType common, const Tensor& out) const;
  absl::StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype) const;

  cuda::LibraryFolders library_folders_;
  CUfunction map_elements_ = nullptr;
  CUfunction scan_parts_ = nullptr;
  CUfunction merge_parts_ = nullptr;
  CUfunction normalise_ = nullptr;
  std::optional<CudaBlas> blas_;
};

}  // namespace daglane::worker
