// GPU memory that processes share by passing a descriptor. Unlike the memory behind a CUDA IPC
// handle, it lasts until its last holder ends, so a kept tensor survives its sender's death.
#pragma once

#include <memory>

#include "core/base/file.h"
#include "transport/cuda/device.h"

namespace daglane::cuda_ipc {

class SharedBlock {
 public:
  // Of at least `bytes`. Sets `descriptor`, for Import.
  static absl::StatusOr<std::shared_ptr<SharedBlock>> Create(size_t bytes, UniqueFd& descriptor);
  static absl::StatusOr<std::shared_ptr<SharedBlock>> Import(const UniqueFd& descriptor,
                                                             size_t size);

  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  // Waits for the compute stream, since unmapping has no place in a stream's order.
  ~SharedBlock();

  CUdeviceptr address() const { return address_; }
  size_t size() const { return size_; }

 private:
  explicit SharedBlock(size_t size) : size_(size) {}

  static absl::StatusOr<std::shared_ptr<SharedBlock>> Map(CUmemGenericAllocationHandle memory,
                                                          size_t size);

  size_t size_;
  CUdeviceptr address_ = 0;
  bool mapped_ = false;
};

}  // namespace daglane::cuda_ipc
