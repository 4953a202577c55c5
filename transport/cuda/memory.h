// GPU memory that is private to this process, and tensors that lie in any.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "core/value/object_pool.h"
#include "transport/cuda/device.h"
#include "transport/split_channel.h"

namespace daglane::cuda {

// From the device's pool, so a steady workload allocates nothing. It is freed in the order of the
// compute stream, which must by then come after any other stream that used it.
class Buffer {
 public:
  // Usable in the order of `stream`.
  static absl::StatusOr<Buffer> Allocate(size_t bytes, CUstream stream);

  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : address_(std::exchange(other.address_, 0)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(address_, other.address_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { FreeOn(TheDevice().compute); }

  // Frees it in the order of that stream instead.
  void FreeOn(CUstream stream);

  CUdeviceptr address() const { return address_; }
  size_t size() const { return size_; }

 private:
  CUdeviceptr address_ = 0;
  size_t size_ = 0;
};

// A tensor at `address`, which holds a reference to `keeper`.
Tensor TensorAt(CUdeviceptr address, DType dtype, Dims shape, daglane_object* keeper,
                bool read_only = false);

// A tensor that has the buffer to itself.
Tensor TensorIn(Buffer buffer, DType dtype, Dims shape);

// Usable in the order of the compute stream.
absl::StatusOr<Tensor> AllocateTensor(DType dtype, Dims shape);

// The keeper of a tensor from TensorAt, if `tensors` is just that one, and it may still be written.
daglane_object* KeeperOfSoleWritable(std::span<const Tensor> tensors);

// For a borrowed tensor that is being sent. If the actor still holds it, makes it read-only and
// returns true.
bool FreezeIfHeld(const Tensor& tensor);

// The size to which a slot of `size` grows in order to hold `needed`.
size_t GrownSize(size_t size, size_t needed);

// Runs of bytes that lie `pitch` apart.
struct Runs {
  CUdeviceptr start;
  size_t pitch;
};

// On the compute stream.
absl::Status CopyRuns(Runs to, Runs from, size_t bytes, size_t count);

// One value's tensors share a slot, in order, each aligned as the driver aligns allocations.
size_t PackedSize(std::span<const Tensor> tensors);
absl::StatusOr<size_t> PackedSize(std::span<const TensorDescription> descriptions);
absl::Status Pack(std::span<const Tensor> tensors, CUdeviceptr slot);
void Unpack(std::span<const TensorDescription> descriptions, CUdeviceptr slot,
            daglane_object* keeper, bool read_only, std::vector<Tensor>& tensors);

}  // namespace daglane::cuda
