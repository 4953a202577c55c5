// Starting and watching other processes.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/process_watch.h"
#include "core/base/spawn.h"

namespace daglane {

// The path of one of Daglane's programs: in the installation that this code is part of, or on PATH.
absl::StatusOr<std::string> FindProgram(std::string_view name);

// The interpreter for an actor whose py_executable is `given`, which may be empty.
absl::StatusOr<std::string> FindPython(std::string given);

// Where a library of that installation would be.
std::string LibraryPath(std::string_view name);

// Raises this process's soft limits on descriptors and on the size of a file to its hard ones. Each
// channel takes a descriptor, and is a large sparse file.
void RaiseSoftLimits();

// A child that leads a process group of its own, so that a terminal's Ctrl-C does not reach it, and
// whatever it starts can be killed with it. It inherits no other descriptor or signal setting.
class ChildProcess {
 public:
  static absl::StatusOr<ChildProcess> Spawn(const SpawnOptions& options);

  int pid() const { return pid_; }
  // Readable once it has ended.
  int exit_fd() const { return exit_fd_.get(); }

  // Safe at any time, from any thread.
  void Kill() const;

  // Call once. Kills it and its group, waits for it, and says how it ended: "exited with status 1".
  std::string Reap() const;
  // The same, for an event loop. It returns nothing if it would have to wait, as it must while a
  // debugger holds the process. Call it until it succeeds, and then no more.
  std::optional<std::string> TryReap() const;

 private:
  std::optional<std::string> Reap(int wait_flags) const;

  // Once a process has been waited for, its number may pass to another, which Kill must spare.
  struct Reaping {
    std::mutex mutex;
    bool has_begun = false;
  };

  ChildProcess(int pid, UniqueFd exit_fd) : pid_(pid), exit_fd_(std::move(exit_fd)) {}

  int pid_;
  UniqueFd exit_fd_;
  std::unique_ptr<Reaping> reaping_ = std::make_unique<Reaping>();
};

// Runs a program, and returns all that it prints. If it fails, the error has that text.
absl::StatusOr<std::string> CaptureOutput(std::vector<std::string> argv);

}  // namespace daglane
