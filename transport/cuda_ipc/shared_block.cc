#include "transport/cuda_ipc/shared_block.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/text.h"
#include "transport/cuda/event.h"

namespace daglane::cuda_ipc {
namespace {

constexpr CUmemAllocationHandleType kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation Here() {
  return {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = cuda::TheDevice().ordinal};
}

// A mapping or a descriptor keeps the memory from then on.
auto ReleaseAtExit(CUmemGenericAllocationHandle memory) {
  return absl::Cleanup([memory] { CUDA_CALL(cuMemRelease, memory).IgnoreError(); });
}

}  // namespace

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Create(size_t bytes,
                                                                 UniqueFd& descriptor) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kHandleType;
  properties.location = Here();
  size_t page = 0;
  RETURN_IF_ERROR(CUDA_CALL(cuMemGetAllocationGranularity, &page, &properties,
                            CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  const size_t size = (std::max<size_t>(bytes, 1) + page - 1) / page * page;
  CUmemGenericAllocationHandle memory = 0;
  const absl::Status created = CUDA_CALL(cuMemCreate, &memory, size, &properties, 0);
  if (!created.ok()) return Within("cannot allocate " + FormatBytes(size), created);
  const auto release = ReleaseAtExit(memory);
  int fd = -1;
  RETURN_IF_ERROR(CUDA_CALL(cuMemExportToShareableHandle, &fd, memory, kHandleType, 0));
  descriptor = UniqueFd(fd);
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Map(memory, size);
}

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Import(const UniqueFd& descriptor,
                                                                 size_t size) {
  CUmemGenericAllocationHandle memory = 0;
  RETURN_IF_ERROR(CUDA_CALL(cuMemImportFromShareableHandle, &memory,
                            cuda::PointerTo(descriptor.get()), kHandleType));
  const auto release = ReleaseAtExit(memory);
  return Map(memory, size);
}

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Map(CUmemGenericAllocationHandle memory,
                                                              size_t size) {
  std::shared_ptr<SharedBlock> block(new SharedBlock(size));
  RETURN_IF_ERROR(CUDA_CALL(cuMemAddressReserve, &block->address_, size, 0, 0, 0));
  RETURN_IF_ERROR(CUDA_CALL(cuMemMap, block->address_, size, 0, memory, 0));
  block->mapped_ = true;
  const CUmemAccessDesc access{.location = Here(), .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  RETURN_IF_ERROR(CUDA_CALL(cuMemSetAccess, block->address_, size, &access, 1));
  return block;
}

SharedBlock::~SharedBlock() {
  if (mapped_) {
    cuda::Drain(cuda::TheDevice().compute).IgnoreError();
    CUDA_CALL(cuMemUnmap, address_, size_).IgnoreError();
  }
  if (address_ != 0) CUDA_CALL(cuMemAddressFree, address_, size_).IgnoreError();
}

}  // namespace daglane::cuda_ipc
