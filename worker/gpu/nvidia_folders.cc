#include "worker/gpu/nvidia_folders.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/subprocess.h"

namespace daglane::worker {

std::vector<std::string> NvidiaFolders(std::span<const std::string> python_paths) {
  if (python_paths.empty()) return {};
  std::vector<std::string> folders;
  for (const std::string& entry : python_paths.subspan(1)) {
    if (!entry.starts_with('/')) continue;
    // The wheels have cuBLAS 13 in the second of these, and cuBLAS 12 in the third.
    for (const char* package : {"nvidia/nccl", "nvidia/cu13", "nvidia/cublas", "torch"})
      folders.push_back(absl::StrCat(entry, "/", package, "/lib"));
  }
  // A conda environment has NVIDIA's libraries in its own lib folder.
  folders.push_back(python_paths[0] + "/lib");
  return folders;
}

std::vector<std::string> AskForPythonPaths(const std::string& py_executable) {
  const absl::StatusOr<std::string> python = FindPython(py_executable);
  if (!python.ok()) return {};
  // Each path follows a null, which sets the paths apart from any warning that it prints first.
  const absl::StatusOr<std::string> printed = CaptureOutput(
      {*python, "-c", R"(import sys; print("", sys.prefix, *sys.path, sep="\0", end=""))"});
  if (!printed.ok()) return {};
  std::vector<std::string> paths = absl::StrSplit(*printed, '\0');
  paths.erase(paths.begin());
  return paths;
}

}  // namespace daglane::worker
