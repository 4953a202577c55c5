// NVIDIA's driver, for the few calls that are made by code that is built without the CUDA Toolkit.
#pragma once

#include <dlfcn.h>

#include <optional>

namespace daglane {

// The library is never unloaded.
class CudaDriver {
 public:
  // Nothing if it is not installed.
  static std::optional<CudaDriver> Load() { return Open(RTLD_NOW); }
  // Nothing unless something in this process has loaded it.
  static std::optional<CudaDriver> IfLoaded() { return Open(RTLD_NOW | RTLD_NOLOAD); }

  // Calls the function with that name, whose parameters have these types. Returns its CUresult.
  template <class... Args>
  int Call(const char* name, Args... args) const {
    constexpr int kNotFound = 500;
    const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library_, name));
    return function != nullptr ? function(args...) : kNotFound;
  }

 private:
  explicit CudaDriver(void* library) : library_(library) {}

  static std::optional<CudaDriver> Open(int flags) {
    void* library = dlopen("libcuda.so.1", flags);
    return library != nullptr ? std::optional(CudaDriver(library)) : std::nullopt;
  }

  void* library_;
};

}  // namespace daglane
