#include "transport/cuda/device.h"

#include <limits>

#include "core/base/gpu_uuid.h"

namespace daglane::cuda {
namespace {

Device device;

absl::StatusOr<int> OrdinalOf(std::string_view uuid) {
  int count = 0;
  RETURN_IF_ERROR(Check(cuDeviceGetCount(&count), "cuDeviceGetCount"));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice handle = 0;
    CUuuid found{};
    RETURN_IF_ERROR(Check(cuDeviceGet(&handle, ordinal), "cuDeviceGet"));
    RETURN_IF_ERROR(Check(cuDeviceGetUuid(&found, handle), "cuDeviceGetUuid"));
    // The name may be that of a whole GPU or of a MIG instance.
    if (uuid.ends_with(FormatGpuUuid(/*prefix=*/"", found.bytes))) return ordinal;
  }
  return 0;
}

absl::Status CreatePool() {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device.ordinal};
  RETURN_IF_ERROR(CUDA_CALL(cuMemPoolCreate, &device.pool, &properties));
  cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
  RETURN_IF_ERROR(
      CUDA_CALL(cuMemPoolSetAttribute, device.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
  // To reuse memory, the driver may not make one stream wait for another, which could be waiting
  // for a peer.
  int allowed = 0;
  return CUDA_CALL(cuMemPoolSetAttribute, device.pool,
                   CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &allowed);
}

}  // namespace

absl::Status OpenDevice(std::string_view uuid) {
  RETURN_IF_ERROR(Check(cuInit(0), "cuInit"));
  ASSIGN_OR_RETURN(device.ordinal, OrdinalOf(uuid));
  RETURN_IF_ERROR(Check(cuDeviceGet(&device.handle, device.ordinal), "cuDeviceGet"));
  RETURN_IF_ERROR(
      Check(cuDevicePrimaryCtxRetain(&device.context, device.handle), "cuDevicePrimaryCtxRetain"));
  CUcontext current = nullptr;
  RETURN_IF_ERROR(Check(cuCtxGetCurrent(&current), "cuCtxGetCurrent"));
  if (current == nullptr)
    RETURN_IF_ERROR(Check(cuCtxSetCurrent(device.context), "cuCtxSetCurrent"));
  RETURN_IF_ERROR(CUDA_CALL(cuStreamCreate, &device.upload, CU_STREAM_NON_BLOCKING));
  RETURN_IF_ERROR(CUDA_CALL(cuStreamCreate, &device.transfer, CU_STREAM_NON_BLOCKING));
  return CreatePool();
}

const Device& TheDevice() { return device; }

int DriverMajorVersion() {
  int version = 0;
  cuDriverGetVersion(&version);
  return version / 1000;
}

absl::Status Check(CUresult result, std::string_view function) {
  if (result == CUDA_SUCCESS) [[likely]] {
    return absl::OkStatus();
  }
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("the GPU's driver failed in ", function, ": ",
                       text != nullptr ? text : "unknown error", " (", result, ")")};
}

InContext::InContext() {
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  pushed_ = current != device.context && cuCtxPushCurrent(device.context) == CUDA_SUCCESS;
}

InContext::~InContext() {
  CUcontext popped = nullptr;
  if (pushed_) cuCtxPopCurrent(&popped);
}

}  // namespace daglane::cuda
