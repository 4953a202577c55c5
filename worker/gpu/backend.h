// What libdaglane_cuda.so offers a worker. Both come from one build.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/ops/collective_spec.h"
#include "core/ops/shape_inference.h"
#include "transport/gpu.h"

namespace daglane::worker {

class GpuBackend : public Gpu {
 public:
  // Puts a built-in op on the stream. Its arguments have passed the op's rules and are on the GPU,
  // in any dtype; it combines them as `common`. `out` has the result's type, and is not empty.
  virtual absl::Status RunKernel(Op op, std::span<const Tensor> in, std::optional<int64_t> dim,
                                 DType common, const Tensor& out) = 0;

  // Puts a copy of one block of `from` on the stream. Both tensors are on the GPU.
  virtual absl::Status CopyBlock(const Tensor& from, const Blocks& blocks, int index,
                                 const Tensor& out) = 0;

  // Loads what the op needs, so that its first execution does not. Call it before RunKernel.
  virtual absl::Status Prepare(Op op) = 0;
};

struct GpuRequest {
  std::string uuid;
  // Gives the folders in which NCCL and cuBLAS are looked for first.
  std::function<std::vector<std::string>()> library_folders;
  // The worker's, so that the process has one pool of objects.
  decltype(&daglane_allocate) allocate;
  decltype(&daglane_free) free;
};

}  // namespace daglane::worker

// The library's only export. Call it once.
extern "C" DAGLANE_EXPORT void daglane_open_gpu(
    const daglane::worker::GpuRequest* request,
    absl::StatusOr<daglane::worker::GpuBackend*>* backend);
