#include "worker/control/gpu_monitor.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "core/base/cuda_driver.h"
#include "core/base/thread.h"
#include "core/value/error_value.h"

namespace daglane::worker {
namespace {

constexpr std::chrono::milliseconds kInterval(200);

// The errors after which cuda.h says that the context cannot be used, or the process must end.
constexpr std::array kStickyErrors = {
    214,  // CUDA_ERROR_ECC_UNCORRECTABLE
    220,  // CUDA_ERROR_NVLINK_UNCORRECTABLE
    226,  // CUDA_ERROR_CONTAINED
    700,  // CUDA_ERROR_ILLEGAL_ADDRESS
    702,  // CUDA_ERROR_LAUNCH_TIMEOUT
    710,  // CUDA_ERROR_ASSERT
    714,  // CUDA_ERROR_HARDWARE_STACK_ERROR
    715,  // CUDA_ERROR_ILLEGAL_INSTRUCTION
    716,  // CUDA_ERROR_MISALIGNED_ADDRESS
    717,  // CUDA_ERROR_INVALID_ADDRESS_SPACE
    718,  // CUDA_ERROR_INVALID_PC
    719,  // CUDA_ERROR_LAUNCH_FAILED
    721,  // CUDA_ERROR_TENSOR_MEMORY_LEAK
    810,  // CUDA_ERROR_MPS_CLIENT_TERMINATED
    911,  // CUDA_ERROR_EXTERNAL_DEVICE
};

// What the current context says when this thread's own default stream is queried. That needs no
// handle, which a reset of the device could invalidate, and puts no work on the GPU.
int QueryCurrentContext(const CudaDriver& driver) {
  constexpr uintptr_t kStreamPerThread = 2;
  // In any other mode than "relaxed", the query would spoil a CUDA graph that is being captured.
  int capture_mode = 2;
  driver.Call("cuThreadExchangeStreamCaptureMode", &capture_mode);
  const int result = driver.Call("cuStreamQuery", kStreamPerThread);
  driver.Call("cuThreadExchangeStreamCaptureMode", &capture_mode);
  return result;
}

// A CUresult, which is 0 if the process has no context on that GPU.
int QueryDevice(const CudaDriver& driver, int ordinal) {
  int device = 0;
  unsigned flags = 0;
  int is_active = 0;
  int result = driver.Call("cuDeviceGet", &device, ordinal);
  if (result == 0) result = driver.Call("cuDevicePrimaryCtxGetState", device, &flags, &is_active);
  if (result != 0 || is_active == 0) return result;
  void* context = nullptr;
  if (result = driver.Call("cuDevicePrimaryCtxRetain", &context, device); result != 0)
    return result;
  if (result = driver.Call("cuCtxPushCurrent_v2", context); result == 0) {
    result = QueryCurrentContext(driver);
    driver.Call("cuCtxPopCurrent_v2", &context);
  }
  driver.Call("cuDevicePrimaryCtxRelease_v2", device);
  return result;
}

// The cause of the worker's death, if a context has been lost.
std::optional<std::string> FindFault() {
  const std::optional<CudaDriver> driver = CudaDriver::IfLoaded();
  int count = 0;
  // This fails until something has initialised the driver.
  if (!driver || driver->Call("cuDeviceGetCount", &count) != 0) return std::nullopt;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const int result = QueryDevice(*driver, ordinal);
    if (std::ranges::count(kStickyErrors, result) == 0) continue;
    const char* text = nullptr;
    driver->Call("cuGetErrorString", result, &text);
    return absl::StrCat("its GPU failed with CUDA error ", result, ": ",
                        text != nullptr ? text : "unknown error", ".");
  }
  return std::nullopt;
}

void Monitor(const std::stop_token& stop, CommandQueue& commands) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    if (const std::optional<std::string> fault = FindFault()) commands.ExitWithCause(*fault);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<GpuMonitor>> GpuMonitor::Start(CommandQueue& commands) {
  ASSIGN_OR_RETURN(std::jthread thread, StartThread("daglane-gpu", Monitor, std::ref(commands)));
  return std::unique_ptr<GpuMonitor>(new GpuMonitor(commands, std::move(thread)));
}

void GpuMonitor::CheckAfter(const Value& error) const {
  const std::optional<std::string> fault = FindFault();
  if (!fault) return;
  const ErrorInfo info = UnpackError(error);
  std::cerr << info.traceback << info.message << '\n';
  commands_.ExitWithCause(*fault);
}

}  // namespace daglane::worker
