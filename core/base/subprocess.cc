#include "core/base/subprocess.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {
namespace {

namespace fs = std::filesystem;

// The folder that has bin, lib and libexec. The program or library that holds this code is one
// level below it, but for the installed Python extension, which is in it.
fs::path Installation() {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&Installation), &info, reinterpret_cast<void**>(&map),
          RTLD_DL_LINKMAP);
  const bool in_library = map != nullptr && *map->l_name != '\0';
  std::error_code ignored;
  const fs::path own =
      fs::canonical(in_library ? map->l_name : "/proc/self/exe", ignored).parent_path();
  return fs::exists(own / "libexec", ignored) ? own : own.parent_path();
}

// Returns the wait status, or nothing if `flags` has WNOHANG and the process is not gone yet.
std::optional<int> KillAndWait(int pid, int flags = 0) {
  // Until it is waited for, its number cannot pass to another process or group.
  kill(pid, SIGKILL);
  kill(-pid, SIGKILL);
  int status = 0;
  int result = 0;
  while ((result = waitpid(pid, &status, flags)) < 0 && errno == EINTR) {
  }
  return result == 0 ? std::nullopt : std::optional(status);
}

// Such as " (SIGSEGV)", or nothing for a real-time signal. glibc has these names only from 2.32.
std::string SignalNameInBrackets(int number) {
  constexpr std::array kNames = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"};
  static_assert(kNames.size() == SIGSYS);
  return number <= SIGSYS ? absl::StrCat(" (SIG", kNames[number - 1], ")") : "";
}

}  // namespace

absl::StatusOr<std::string> FindProgram(std::string_view name) {
  const fs::path prefix = Installation();
  std::vector<fs::path> folders = {prefix / "bin", prefix / "libexec"};
  if (const char* path = std::getenv("PATH")) {
    for (const std::string_view folder : absl::StrSplit(path, ':')) {
      if (folder.starts_with('/')) folders.emplace_back(folder);
    }
  }
  for (const fs::path& folder : folders) {
    if (access((folder / name).c_str(), X_OK) == 0) return (folder / name).string();
  }
  return absl::UnavailableError(
      absl::StrCat("cannot find the program ", name, " under ", prefix.string(), " or on PATH"));
}

absl::StatusOr<std::string> FindPython(std::string given) {
  if (const char* usual = std::getenv("DAGLANE_PYTHON"); given.empty() && usual != nullptr)
    given = usual;
  // An absolute path is found as it is.
  absl::StatusOr<std::string> python = FindProgram(given.empty() ? "python" : given);
  if (!python.ok() && given.empty()) python = FindProgram("python3");
  if (python.ok()) return python;
  return absl::NotFoundError("cannot find the interpreter " +
                             Quote(given.empty() ? "python" : given));
}

std::string LibraryPath(std::string_view name) { return Installation() / "lib" / name; }

void RaiseSoftLimits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

absl::StatusOr<ChildProcess> ChildProcess::Spawn(const SpawnOptions& options) {
  ASSIGN_OR_RETURN(const int pid, StartProgram(options));
  absl::StatusOr<UniqueFd> exit_fd = WatchProcess(pid);
  if (!exit_fd.ok()) {
    KillAndWait(pid);
    return exit_fd.status();
  }
  return ChildProcess(pid, *std::move(exit_fd));
}

void ChildProcess::Kill() const {
  const std::scoped_lock lock(reaping_->mutex);
  if (!reaping_->has_begun) kill(pid_, SIGKILL);
}

std::string ChildProcess::Reap() const { return *Reap(0); }

std::optional<std::string> ChildProcess::TryReap() const { return Reap(WNOHANG); }

std::optional<std::string> ChildProcess::Reap(int wait_flags) const {
  {
    const std::scoped_lock lock(reaping_->mutex);
    reaping_->has_begun = true;
  }
  const std::optional<int> waited = KillAndWait(pid_, wait_flags);
  if (!waited) return std::nullopt;
  const int status = *waited;
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return absl::StrCat("was killed by signal ", WTERMSIG(status),
                      SignalNameInBrackets(WTERMSIG(status)));
}

absl::StatusOr<std::string> CaptureOutput(std::vector<std::string> argv) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot create a pipe");
  const UniqueFd output(ends[0]);
  UniqueFd input(ends[1]);
  ASSIGN_OR_RETURN(const ChildProcess child,
                   ChildProcess::Spawn({.argv = std::move(argv), .output = input.get()}));
  input = {};
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(output.get(), buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), count);
  AwaitReadable(child.exit_fd(), std::chrono::seconds(10));
  const std::string ending = child.Reap();
  if (ending == "exited with status 0") return text;
  return absl::UnavailableError(
      absl::StrCat("it ", ending, ": ", Printable(absl::StripAsciiWhitespace(text))));
}

}  // namespace daglane
