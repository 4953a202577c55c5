#include "transport/cuda/pinned_mapping.h"

namespace daglane::cuda {

absl::StatusOr<UniqueFd> PinnedMapping::CreateFile(size_t bytes) {
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-channel", RoundUpToPages(bytes)));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, RoundUpToPages(bytes)));
  return file;
}

absl::StatusOr<std::unique_ptr<PinnedMapping>> PinnedMapping::Open(const UniqueFd& file,
                                                                   size_t bytes) {
  const size_t size = RoundUpToPages(bytes);
  ASSIGN_OR_RETURN(Mapping mapping,
                   Mapping::Create(file.get(), 0, size, Mapping::Access::kReadWrite));
  void* memory = mapping.data();
  RETURN_IF_ERROR(CUDA_CALL(cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_DEVICEMAP));
  std::unique_ptr<PinnedMapping> pinned(new PinnedMapping(std::move(mapping)));
  RETURN_IF_ERROR(CUDA_CALL(cuMemHostGetDevicePointer, &pinned->on_device_, memory, 0));
  return pinned;
}

absl::StatusOr<std::unique_ptr<PinnedMapping>> PinnedMapping::Create(size_t bytes) {
  ASSIGN_OR_RETURN(const UniqueFd file, CreateFile(bytes));
  return Open(file, bytes);
}

PinnedMapping::~PinnedMapping() { CUDA_CALL(cuMemHostUnregister, mapping_.data()).IgnoreError(); }

}  // namespace daglane::cuda
