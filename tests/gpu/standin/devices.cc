// The stand-in's devices and contexts.
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "tests/gpu/standin/driver.h"

namespace daglane::standin {
namespace {

// A CUdevice is a position in here, which holds positions among all of the machine's.
std::vector<int> visible;
std::atomic<bool> initialised = false;
std::mutex contexts_mutex;
std::map<CUdevice, CUctx_st>& contexts = *new std::map<CUdevice, CUctx_st>;
// Never destroyed, since a static's destructor may still make calls.
thread_local std::vector<CUcontext>& context_stack = *new std::vector<CUcontext>;

bool HasMig() { return std::getenv("STANDIN_MIG") != nullptr; }

// Tests know these: every byte of a device's UUID is 0xA0 plus its position.
std::string UuidOf(int position) {
  std::string text = HasMig() ? "MIG" : "GPU";
  text += "-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  for (size_t at = 0; (at = text.find("xx")) != std::string::npos;)
    text.replace(at, 2, "a" + std::to_string(position));
  return text;
}

// As in the driver, the list ends at the first entry that names no device, and a process sees
// only one MIG instance.
std::vector<int> FindVisible() {
  const char* given = std::getenv("STANDIN_GPUS");
  const int count = given != nullptr ? std::stoi(given) : 3;
  std::string all;
  for (int position = 0; position < count; ++position) all += std::to_string(position) + ",";
  const char* filter = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream entries(filter != nullptr ? filter : all);
  std::vector<int> found;
  for (std::string entry; std::getline(entries, entry, ',');) {
    int position = 0;
    while (position < count && entry != std::to_string(position) && entry != UuidOf(position))
      ++position;
    if (position == count) break;
    found.push_back(position);
    if (HasMig()) break;
  }
  return found;
}

CUresult CheckDevice(CUdevice device) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < std::ssize(visible) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

CUcontext CurrentContext() { return context_stack.empty() ? nullptr : context_stack.back(); }

CUresult CheckContext() {
  return CurrentContext() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : CurrentContext()->fault.load();
}

int DriverVersion() {
  const char* given = std::getenv("STANDIN_DRIVER_VERSION");
  return given != nullptr ? std::stoi(given) : CUDA_VERSION;
}

}  // namespace daglane::standin

namespace standin = daglane::standin;

CUresult cuInit(unsigned) {
  if (!standin::initialised) standin::visible = standin::FindVisible();
  standin::initialised = true;
  return standin::visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = standin::DriverVersion();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY     ? "out of memory"
          : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
          : error == CUDA_ERROR_ASSERT          ? "device-side assert triggered"
                                                : "refused by the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  if (!standin::initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *count = static_cast<int>(standin::visible.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return standin::CheckDevice(ordinal);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  if (const CUresult checked = standin::CheckDevice(device)) return checked;
  std::memset(uuid->bytes, 0xA0 + standin::visible[device], sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::ignore = std::snprintf(name, size, "Stand-in%s", standin::HasMig() ? " MIG 1g.5gb" : "");
  return standin::CheckDevice(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (const CUresult checked = standin::CheckDevice(device)) return checked;
  const std::scoped_lock lock(standin::contexts_mutex);
  const bool is_new = !standin::contexts.contains(device);
  *context = &standin::contexts[device];
  if (!is_new) return CUDA_SUCCESS;
  (*context)->device = device;
  (*context)->default_stream = standin::NewStream(*context);
  // So that a test can see which processes have one.
  memfd_create("standin-context", MFD_CLOEXEC);
  return CUDA_SUCCESS;
}

// Something else always holds it too.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return standin::CheckDevice(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  const std::scoped_lock lock(standin::contexts_mutex);
  *flags = 0;
  *active = standin::contexts.contains(device) ? 1 : 0;
  return standin::CheckDevice(device);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = standin::CurrentContext();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!standin::context_stack.empty()) standin::context_stack.pop_back();
  return context == nullptr ? CUDA_SUCCESS : cuCtxPushCurrent(context);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  standin::context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (standin::context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = standin::context_stack.back();
  standin::context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  REQUIRE_CONTEXT();
  *device = standin::CurrentContext()->device;
  return CUDA_SUCCESS;
}
