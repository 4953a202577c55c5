// Starting a program. Use it through ChildProcess, which also watches and reaps it.
#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane {

// Where a child finds the socket to its parent.
inline constexpr int kParentFd = 3;

struct SpawnOptions {
  // The first is the program's path.
  std::vector<std::string> argv;
  // Added to this process's environment.
  std::map<std::string, std::string> env;
  // Inherited if empty.
  std::string working_dir;
  // Becomes the child's kParentFd.
  int socket = -1;
  // Becomes its standard output and error. If unset, it writes both to this process's error.
  int output = STDERR_FILENO;
};

// Returns the child's process ID once it is running the program.
absl::StatusOr<int> StartProgram(const SpawnOptions& options);

}  // namespace daglane
