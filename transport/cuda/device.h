// The one GPU that this process sends and receives on, and how its driver is called.
//
// The backend uses the driver's API alone, in the GPU's primary context. So it shares memory and
// streams with whatever copy of the CUDA runtime the actor uses, and needs none itself. It
// calls only functions that a driver for CUDA 12.0 has.
#pragma once

#include <cuda.h>

#include <string_view>

#include "core/base/status.h"

// The status of a call of the driver, made in the device's context from any thread.
#define CUDA_CALL(function, ...) \
  (::daglane::cuda::InContext(), ::daglane::cuda::Check(function(__VA_ARGS__), #function))

namespace daglane::cuda {

struct Device {
  int ordinal = 0;
  CUdevice handle = 0;
  CUcontext context = nullptr;
  // Where the actor's work goes. As the default stream, it is also where PyTorch's goes, and that
  // of code that names none. The other two do not synchronise with it.
  CUstream compute = CU_STREAM_LEGACY;
  CUstream upload = nullptr;
  // For every communicator, since they must not run side by side.
  CUstream transfer = nullptr;
  CUmemoryPool pool = nullptr;
};

// Call once. If the process cannot see that GPU, its environment has named another on purpose, and
// the first that it sees is used.
absl::Status OpenDevice(std::string_view uuid);
const Device& TheDevice();

// That of the newest CUDA that the driver supports, such as 12.
int DriverMajorVersion();

absl::Status Check(CUresult result, std::string_view function);

// Makes the device's context current while it lives. The actor may have moved on to another GPU.
class InContext {
 public:
  InContext();
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  bool pushed_ = false;
};

inline CUdeviceptr AddressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline void* PointerTo(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace daglane::cuda
