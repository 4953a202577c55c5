// This uses vfork, because before glibc 2.34 posix_spawn cannot close a range of descriptors, and
// before 2.29 it cannot change the working directory.
#include "core/base/spawn.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>

#include "core/base/thread.h"

namespace daglane {
namespace {

// The headers of the oldest supported kernel lack it. It is the same on every architecture.
constexpr long kCloseRange = 436;

std::vector<std::string> MergedEnvironment(const std::map<std::string, std::string>& additions) {
  std::vector<std::string> merged;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!additions.contains(std::string(text.substr(0, text.find('='))))) merged.emplace_back(text);
  }
  for (const auto& [name, value] : additions) merged.push_back(absl::StrCat(name, "=", value));
  return merged;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

// The next functions run in the child, which shares the parent's memory until it runs the program.
// So they only make system calls.

void CloseFrom(int first) {
  if (syscall(kCloseRange, first, ~0U, 0) == 0) return;
  // Linux has close_range from 5.9.
  const int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 4096> buffer{};
  for (long size = 0; (size = syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(&buffer[offset]);
      int fd = -1;
      std::from_chars(entry.d_name, entry.d_name + std::strlen(entry.d_name), fd);
      if (fd >= first && fd != folder) close(fd);
      offset += entry.d_reclen;
    }
  }
}

// Makes `to` a copy of `from` that the program inherits, even if they are the same.
bool Inherit(int from, int to) { return dup2(from, to) == to && fcntl(to, F_SETFD, 0) == 0; }

// Returns only if it fails, with errno set.
void BecomeProgram(const SpawnOptions& options, char* const* argv, char* const* environment) {
  for (int number = 1; number < NSIG; ++number) std::ignore = std::signal(number, SIG_DFL);
  const bool has_socket = options.socket >= 0;
  // If the parent has closed a standard stream, the socket may have that stream's number.
  const int socket = has_socket ? fcntl(options.socket, F_DUPFD_CLOEXEC, kParentFd) : -1;
  if (setpgid(0, 0) != 0 || !Inherit(options.output, STDOUT_FILENO) ||
      !Inherit(options.output, STDERR_FILENO) || (has_socket && !Inherit(socket, kParentFd))) {
    return;
  }
  CloseFrom(has_socket ? kParentFd + 1 : kParentFd);
  if (!Inherit(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO)) return;
  if (!options.working_dir.empty() && chdir(options.working_dir.c_str()) != 0) return;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(argv[0], argv, environment);
}

// Returns what vfork does, and sets `failure` to an errno if the program did not start.
[[gnu::noinline]] int ForkAndRun(const SpawnOptions& options, char* const* argv,
                                 char* const* environment, volatile int& failure) {
  const int pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) BecomeProgram(options, argv, environment);
  if (pid <= 0) failure = errno;
  if (pid == 0) _exit(127);
  return pid;
}

}  // namespace

absl::StatusOr<int> StartProgram(const SpawnOptions& options) {
  const std::vector<std::string> environment = MergedEnvironment(options.env);
  const std::vector<char*> argv = NullTerminated(options.argv);
  const std::vector<char*> variables = NullTerminated(environment);
  // One of this process's handlers must not run in the child.
  sigset_t all;
  sigset_t blocked_before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &blocked_before);
  volatile int failure = 0;
  const int pid = ForkAndRun(options, argv.data(), variables.data(), failure);
  if (failure != 0 && pid > 0) waitpid(pid, nullptr, 0);
  pthread_sigmask(SIG_SETMASK, &blocked_before, nullptr);
  if (failure == 0) return pid;
  if (failure == EAGAIN) return OutOfThreads(options.argv[0]);
  errno = failure;
  return SystemError("cannot start " + options.argv[0]);
}

}  // namespace daglane
