#include "daemon/stop_requests.h"

#include <sys/signalfd.h>

#include <csignal>

#include "core/base/process_watch.h"
#include "daemon/base/hangup.h"

namespace daglane::daemon {

absl::StatusOr<UniqueFd> CatchStopSignals() {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  // If this were inherited as ignored, workers' exit statuses would be lost.
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, SIGHUP is meant to stay ignored.
    struct sigaction current{};
    sigaction(number, nullptr, &current);
    if (number != SIGHUP || current.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return OwnFd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot catch signals");
}

Async<> StopRequests::Await() {
  co_await added_.Until([this] { return count_ != 0; });
}

Async<> StopRequests::ReadSignals(UniqueFd signals) {
  DescriptorWatch watch(signals.get());
  while (true) {
    signalfd_siginfo caught{};
    while (read(signals.get(), &caught, sizeof caught) > 0) Add(caught.ssi_signo == SIGTERM);
    co_await Readable(watch);
  }
}

// Neither of these cuts short a drain that a SIGTERM has begun.
Async<> StopRequests::AwaitClose(int fd) {
  std::ignore = co_await AwaitHangup(std::vector<int>(1, fd));
  if (count_ == 0) Add(/*is_sigterm=*/false);
}

Async<> StopRequests::AwaitExit(int pid) {
  // A process in another PID namespace cannot be watched.
  const absl::StatusOr<UniqueFd> process = WatchProcess(pid);
  if (!process.ok()) co_return;
  DescriptorWatch watch(process->get());
  co_await Readable(watch);
  if (count_ == 0) Add(/*is_sigterm=*/false);
}

void StopRequests::Add(bool is_sigterm) {
  ++count_;
  is_sigterm_ = is_sigterm;
  added_.NotifyAll();
}

}  // namespace daglane::daemon
