// An actor's GPU, as the code that is built without CUDA sees it.
//
// A tensor on the GPU is ready in the order of stream(), and its memory is reused in that order. So
// nothing here waits for the GPU, except to read a result on the host. Daglane's own channels
// never make that stream wait for another process.
#pragma once

#include <memory>

#include "transport/communicator.h"

namespace daglane {

// It lives until the process ends. One thread uses it, but any may allocate, copy, or drop its
// tensors.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int ordinal() const = 0;
  virtual void* stream() const = 0;

  // Requires a possible shape.
  virtual absl::StatusOr<Tensor> Allocate(DType dtype, Dims shape) = 0;

  // `from` may be in either place.
  virtual absl::StatusOr<Tensor> CopyToGpu(const Tensor& from) = 0;

  virtual absl::Status CopyToHost(const Tensor& from, void* out) = 0;

  // Both are on the GPU, and of one size.
  virtual absl::Status Overwrite(const Tensor& out, const Tensor& from) = 0;

  // Waits for the work that is on the stream.
  virtual absl::Status Synchronize() = 0;

  // Gives back the memory that is being kept for reuse.
  virtual void Trim() = 0;

  virtual absl::StatusOr<std::unique_ptr<TensorSender>> OpenIpcSender(Route route) = 0;
  virtual absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenIpcReceiver(Route route) = 0;
  // The first call loads NCCL.
  virtual absl::StatusOr<std::shared_ptr<Communicator>> MakeNcclRank(int rank, int size) = 0;
};

}  // namespace daglane
