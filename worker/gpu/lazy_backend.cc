#include "worker/gpu/lazy_backend.h"

#include <dlfcn.h>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "transport/gpu_staging.h"

namespace daglane::worker {

absl::StatusOr<GpuBackend*> LazyGpuBackend::Open() {
  if (uuid_.empty()) return nullptr;
  if (!backend_) {
    backend_ = Load();
    if (!backend_->ok()) backend_ = Within("cannot use " + Printable(uuid_), backend_->status());
  }
  return *backend_;
}

absl::StatusOr<GpuBackend*> LazyGpuBackend::Load() const {
  void* library = dlopen(LibraryPath(kGpuLibrary).c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "daglane_open_gpu") : nullptr;
  if (entry == nullptr) return absl::UnavailableError(Printable(dlerror()));
  const GpuRequest request{.uuid = uuid_,
                           .library_folders = library_folders_,
                           .allocate = daglane_allocate,
                           .free = daglane_free};
  absl::StatusOr<GpuBackend*> backend;
  reinterpret_cast<decltype(&daglane_open_gpu)>(entry)(&request, &backend);
  return backend;
}

absl::StatusOr<Value> LazyGpuBackend::Restore(Value value) {
  if (uuid_.empty() || !AnyTensor(value, WasOnGpu)) return value;
  ASSIGN_OR_RETURN(Gpu * gpu, Open());
  return MoveTo(*gpu, std::move(value), v1::TransportHint::DEVICE_DEFAULT);
}

}  // namespace daglane::worker
