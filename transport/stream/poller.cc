#include "transport/stream/poller.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/base/status.h"

namespace daglane::stream {
namespace {

constexpr std::string_view kWhat = "cannot watch a connection";

}  // namespace

absl::StatusOr<std::shared_ptr<Poller>> Poller::Create() {
  ASSIGN_OR_RETURN(UniqueFd epoll, OwnFd(epoll_create1(EPOLL_CLOEXEC), kWhat));
  return std::shared_ptr<Poller>(new Poller(std::move(epoll)));
}

absl::Status Poller::Add(int fd, Watch watch, std::function<void()> callback) {
  epoll_event event{.events = EPOLLET, .data = {.fd = fd}};
  if (watch != Watch::kRoomInSocket) event.events |= EPOLLIN;
  if (watch != Watch::kDoorbell) event.events |= EPOLLOUT;
  const absl::MutexLock lock(mutex_);
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return SystemError(kWhat);
  callbacks_[fd] = std::move(callback);
  return absl::OkStatus();
}

void Poller::Remove(int fd) {
  const absl::MutexLock lock(mutex_);
  if (callbacks_.erase(fd) != 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Poller::Dispatch() {
  std::array<epoll_event, 32> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    absl::ReleasableMutexLock lock(mutex_);
    const auto found = callbacks_.find(event.data.fd);
    if (found == callbacks_.end()) continue;
    const std::function<void()> callback = found->second;
    lock.Release();
    callback();
  }
}

}  // namespace daglane::stream
