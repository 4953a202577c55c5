// Shared host memory that the GPU's streams can read and write too. A word that a stream has
// written there tells any process, with no call of the driver, how far that stream has got.
#pragma once

#include <atomic>
#include <memory>

#include "transport/cuda/device.h"
#include "transport/ipc/shared_memory.h"

namespace daglane::cuda {

class PinnedMapping {
 public:
  // A file of zeros for Open.
  static absl::StatusOr<UniqueFd> CreateFile(size_t bytes);
  static absl::StatusOr<std::unique_ptr<PinnedMapping>> Open(const UniqueFd& file, size_t bytes);
  // Both of those, for memory that no other process needs.
  static absl::StatusOr<std::unique_ptr<PinnedMapping>> Create(size_t bytes);

  PinnedMapping(const PinnedMapping&) = delete;
  PinnedMapping& operator=(const PinnedMapping&) = delete;
  // No stream may still have work on it.
  ~PinnedMapping();

  template <class Layout>
  Layout& As() const {
    return *reinterpret_cast<Layout*>(mapping_.data());
  }

  // The GPU's address for something that lies in this memory.
  CUdeviceptr OnDevice(const void* place) const {
    return on_device_ + (AddressOf(place) - AddressOf(mapping_.data()));
  }

  // Has the stream set the word, once all that it has written so far can be seen.
  absl::Status Signal(CUstream stream, const std::atomic<uint32_t>& word, uint32_t value) const {
    return CUDA_CALL(cuStreamWriteValue32, stream, OnDevice(&word), value,
                     CU_STREAM_WRITE_VALUE_DEFAULT);
  }

 private:
  explicit PinnedMapping(Mapping mapping) : mapping_(std::move(mapping)) {}

  Mapping mapping_;
  CUdeviceptr on_device_ = 0;
};

}  // namespace daglane::cuda
