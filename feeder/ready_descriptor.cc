#include "feeder/ready_descriptor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "core/base/status.h"

namespace daglane::client {

absl::StatusOr<int> ReadyDescriptor::Open(std::shared_ptr<Doorbell> doorbell) {
  if (open_) return watch_->fd();
  if (const std::scoped_lock lock(mutex_); !open_) {
    constexpr std::string_view kWhat = "cannot create a descriptor to poll";
    ASSIGN_OR_RETURN(level_, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), kWhat));
    ASSIGN_OR_RETURN(DoorbellWatch watch, DoorbellWatch::Create(std::move(doorbell)));
    watch_.emplace(std::move(watch));
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(watch_->fd(), EPOLL_CTL_ADD, level_.get(), &event) != 0)
      return SystemError(kWhat);
    open_ = true;
  }
  Synchronise();
  return watch_->fd();
}

void ReadyDescriptor::Synchronise() {
  const std::scoped_lock lock(mutex_);
  eventfd_t ignored = 0;
  count_ != 0 ? eventfd_write(level_.get(), 1) : eventfd_read(level_.get(), &ignored);
}

}  // namespace daglane::client
