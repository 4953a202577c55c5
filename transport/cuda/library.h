// One of NVIDIA's libraries, loaded when it is first needed. So a machine that lacks it loses only
// the features that use it.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace daglane::cuda {

// Gives the folders in which the actor's Python keeps such libraries.
using LibraryFolders = std::function<std::vector<std::string>()>;

// It is never unloaded.
class Library {
 public:
  // Any of the `names` will do. A process holds one library of each name, whoever loads it first,
  // so this takes one that is loaded already, then one that PyTorch would load, and then the
  // system's.
  static absl::StatusOr<Library> Load(std::initializer_list<const char*> names,
                                      const LibraryFolders& folders);

  std::string path() const;

  template <class Function>
  absl::Status Find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function != nullptr) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(path(), " has no function ", name));
  }

 private:
  explicit Library(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace daglane::cuda
