#include "transport/cuda/library.h"

#include <link.h>
#include <unistd.h>

#include "core/base/text.h"

namespace daglane::cuda {

absl::StatusOr<Library> Library::Load(std::initializer_list<const char*> names,
                                      const LibraryFolders& folders) {
  for (const char* name : names) {
    if (void* loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return Library(loaded);
  }
  std::vector<std::string> candidates;
  for (const std::string& folder : folders()) {
    for (const char* name : names) {
      std::string path = absl::StrCat(folder, "/", name);
      if (access(path.c_str(), F_OK) == 0) candidates.push_back(std::move(path));
    }
  }
  candidates.insert(candidates.end(), names.begin(), names.end());
  absl::Status first_failure;
  for (const std::string& candidate : candidates) {
    if (void* handle = dlopen(candidate.c_str(), RTLD_NOW)) return Library(handle);
    first_failure.Update(absl::UnavailableError(Printable(dlerror())));
  }
  return first_failure;
}

std::string Library::path() const {
  const link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return Printable(map->l_name);
}

}  // namespace daglane::cuda
