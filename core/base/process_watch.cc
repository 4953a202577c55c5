#include "core/base/process_watch.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>

#include "core/base/thread.h"

namespace daglane {
namespace {

constexpr std::string_view kWhat = "cannot watch a process";

// The headers of the oldest supported kernel lack it. It is the same on every architecture.
constexpr long kPidfdOpen = 434;

// False if the process is not a child of this one.
bool AwaitChild(int pid) {
  siginfo_t info{};
  int result = 0;
  while ((result = waitid(P_PID, pid, &info, WEXITED | WNOWAIT)) != 0 && errno == EINTR) {
  }
  return result == 0;
}

// The letter that ps shows, or zero if there is no such process.
char ProcessState(int pid) {
  std::string stat;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), stat);
  // The state follows the program's name, which is in brackets and may hold any character.
  const size_t name_end = stat.rfind(") ");
  return name_end == std::string::npos ? '\0' : stat[name_end + 2];
}

bool HasEnded(int pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH) return true;
  return ProcessState(pid) == 'Z';
}

// Makes the other end of `socket` readable when the process ends. Gives up if that end is closed.
void Watch(int pid, const UniqueFd& socket) {
  if (!AwaitChild(pid)) {
    while (!HasEnded(pid)) {
      if (AwaitReadable(socket.get(), std::chrono::milliseconds(100))) return;
    }
  }
  // Closing it would not be enough, since a forked child may hold a copy.
  shutdown(socket.get(), SHUT_WR);
}

absl::StatusOr<UniqueFd> WatchFromThread(int pid) {
  // A peer in another PID namespace has no number here.
  if (pid <= 0) return absl::NotFoundError(kWhat);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError(kWhat);
  UniqueFd ended(ends[0]);
  RETURN_IF_ERROR(StartDetachedThread("daglane-watch", Watch, pid, UniqueFd(ends[1])));
  return ended;
}

}  // namespace

absl::StatusOr<UniqueFd> WatchProcess(int pid) {
  const auto pidfd = static_cast<int>(syscall(kPidfdOpen, pid, 0));
  // Older container runtimes answer EPERM to a system call that they do not know.
  if (pidfd < 0 && (errno == ENOSYS || errno == EPERM)) return WatchFromThread(pid);
  return OwnFd(pidfd, kWhat);
}

bool IsProcessStopped(int pid) {
  const char state = ProcessState(pid);
  return state == 'T' || state == 't';
}

}  // namespace daglane
