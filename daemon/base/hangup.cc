#include "daemon/base/hangup.h"

#include <sys/epoll.h>

#include <cerrno>

#include "core/base/file.h"

namespace daglane::daemon {

// Asio cannot wait for a hang-up alone, so the loop watches an epoll descriptor that does.
Async<absl::StatusOr<size_t>> AwaitHangup(std::vector<int> fds) {
  constexpr std::string_view kWhat = "cannot watch a connection";
  CO_ASSIGN_OR_RETURN(const UniqueFd epoll, OwnFd(epoll_create1(EPOLL_CLOEXEC), kWhat));
  epoll_event event{.events = EPOLLRDHUP};
  for (size_t position = 0; position < fds.size(); ++position) {
    event.data.u64 = position;
    if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fds[position], &event) != 0 && errno != EPERM)
      co_return SystemError(kWhat);
  }
  DescriptorWatch watch(epoll.get());
  while (epoll_wait(epoll.get(), &event, 1, 0) != 1) co_await Readable(watch);
  co_return static_cast<size_t>(event.data.u64);
}

}  // namespace daglane::daemon
