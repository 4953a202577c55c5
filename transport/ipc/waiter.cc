#include "transport/ipc/waiter.h"

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/status.h"
#include "transport/ipc/backoff.h"

namespace daglane {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""ns;

absl::StatusOr<UniqueFd> EpollOn(const Doorbell& doorbell) {
  constexpr std::string_view kWhat = "cannot watch a doorbell";
  ASSIGN_OR_RETURN(UniqueFd epoll, OwnFd(epoll_create1(EPOLL_CLOEXEC), kWhat));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, doorbell.event_fd(), &event) != 0) {
    return SystemError(kWhat);
  }
  return epoll;
}

void ForgetEvents(int epoll) {
  std::array<epoll_event, 16> events{};
  epoll_wait(epoll, events.data(), events.size(), 0);
}

// May return early.
void AwaitEvent(int epoll, Deadline until) {
  int milliseconds = -1;
  if (until != kNever) {
    const Clock::duration left =
        std::clamp<Clock::duration>(until - Clock::now(), 0ns, 3'600'000ms);
    milliseconds = static_cast<int>(left / 1ms);
    if (milliseconds == 0) {
      pollfd watched{.fd = epoll, .events = POLLIN};
      const timespec timeout{.tv_nsec = left / 1ns};
      ppoll(&watched, 1, &timeout, nullptr);
    }
  }
  std::array<epoll_event, 4> events{};
  epoll_wait(epoll, events.data(), events.size(), milliseconds);
}

}  // namespace

absl::StatusOr<DoorbellWatch> DoorbellWatch::Create(std::shared_ptr<Doorbell> doorbell) {
  ASSIGN_OR_RETURN(UniqueFd epoll, EpollOn(*doorbell));
  doorbell->state() += Doorbell::kWatched;
  return DoorbellWatch(std::move(doorbell), std::move(epoll));
}

DoorbellWatch::~DoorbellWatch() {
  if (doorbell_ != nullptr) doorbell_->state() -= Doorbell::kWatched;
}

void DoorbellWatch::Acknowledge() const { ForgetEvents(fd()); }

absl::StatusOr<int> Waiter::OpenDescriptor() {
  if (!epoll_.valid()) {
    ASSIGN_OR_RETURN(epoll_, EpollOn(*doorbell_));
  }
  return epoll_.get();
}

void Waiter::BeginSleep() const {
  ForgetEvents(epoll_.get());
  RingEventFd();
}

// The kernel forgets the earlier ones as they are closed.
absl::Status Waiter::WakeOn(std::span<const int> sockets) {
  if (!sockets.empty()) RETURN_IF_ERROR(OpenDescriptor().status());
  costly_polls_ = !sockets.empty();
  for (const int socket : sockets) {
    epoll_event event{.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) != 0 && errno != EEXIST)
      return SystemError("cannot watch a socket");
  }
  return absl::OkStatus();
}

bool Waiter::KeepWaiting(Predicate probably_ready, Predicate ready, Deadline deadline) {
  return (pace_ == Pace::kQuick && busy_.Wait(probably_ready, deadline, costly_polls_)) ||
         Sleep(ready, deadline);
}

void Waiter::Poll(Predicate ready) {
  const Deadline start = Clock::now();
  if (ready() || busy_.Yield(ready, start + kPollWithoutSleep)) return;
  for (Deadline now = Clock::now(); !Sleep(ready, now + PollInterval(now - start));)
    now = Clock::now();
}

bool Waiter::Sleep(Predicate ready, Deadline until) const {
  while (true) {
    const uint32_t marks =
        (doorbell_->state() |= costly_polls_ ? Doorbell::kOnEventFd : Doorbell::kOnFutex);
    const bool over = ready();
    const bool late = until != kNever && Clock::now() >= until;
    if (!over && !late)
      costly_polls_ ? AwaitEvent(epoll_.get(), until) : doorbell_->SleepOnFutex(marks, until);
    EndSleep();
    if (over || ready()) return true;
    if (late) return false;
  }
}

}  // namespace daglane
