// Where Python's packages keep NCCL and cuBLAS.
//
// NCCL refuses ranks of different versions, and a Python actor must use the copy that its PyTorch
// does. So a C++ actor looks in the same places as a Python one with the same interpreter.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace daglane::worker {

// `python_paths` is an interpreter's sys.prefix, and then its sys.path.
std::vector<std::string> NvidiaFolders(std::span<const std::string> python_paths);

// Runs the interpreter that a Python actor with this py_executable would get, to ask it for those
// paths. There are none if it cannot be run.
std::vector<std::string> AskForPythonPaths(const std::string& py_executable);

}  // namespace daglane::worker
