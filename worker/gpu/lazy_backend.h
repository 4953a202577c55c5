// An actor's GPU, which is opened when it is first needed. Until then a Python actor can still
// fork, or change what CUDA will see.
#pragma once

#include <optional>
#include <string>

#include "worker/gpu/backend.h"

namespace daglane::worker {

class LazyGpuBackend {
 public:
  using LibraryFolders = decltype(GpuRequest::library_folders);

  // `uuid` is empty if the actor has no GPU.
  LazyGpuBackend(std::string uuid, LibraryFolders library_folders)
      : uuid_(std::move(uuid)), library_folders_(std::move(library_folders)) {}

  // Null if the actor has none.
  absl::StatusOr<GpuBackend*> Open();

  // Null unless Open has returned one.
  GpuBackend* opened() const { return backend_ ? backend_->value_or(nullptr) : nullptr; }

  // For a value that came by another way than a channel: puts back on the GPU what left one.
  absl::StatusOr<Value> Restore(Value value);

 private:
  absl::StatusOr<GpuBackend*> Load() const;

  std::string uuid_;
  LibraryFolders library_folders_;
  std::optional<absl::StatusOr<GpuBackend*>> backend_;
};

}  // namespace daglane::worker
