#include "daemon/base/busy_poller.h"

#include <algorithm>

#include "core/async/event_loop.h"

namespace daglane::daemon {
namespace {

constexpr std::chrono::microseconds kPollingTurn(25);

}  // namespace

BusyPoller& BusyPoller::Current() {
  thread_local BusyPoller poller;
  return poller;
}

void BusyPoller::Add(std::shared_ptr<Polled> polled) {
  if (std::ranges::count(polled_, polled) != 0) return;
  if (polled_.empty()) EventLoop::Current().Post([this] { TakeTurn(); });
  polled_.push_back(std::move(polled));
}

void BusyPoller::TakeTurn() {
  auto work = [this] {
    bool has_worked = false;
    for (const std::shared_ptr<Polled>& polled : polled_) {
      if (!polled->HasWork()) continue;
      polled->DoWork();
      has_worked = true;
    }
    return has_worked;
  };
  Deadline now = Clock::now();
  const Deadline end = now + kPollingTurn;
  bool is_worthwhile = true;
  while (is_worthwhile && now < end) {
    is_worthwhile = work() || waiter_.Wait(work, end);
    now = Clock::now();
  }
  std::erase_if(polled_, [&](const std::shared_ptr<Polled>& polled) {
    // The waiter gives up before the turn's end if polling would take a core that others need.
    if (now >= end && now < polled->polled_until()) return false;
    polled->Sleep();
    return true;
  });
  if (!polled_.empty()) EventLoop::Current().Post([this] { TakeTurn(); });
}

}  // namespace daglane::daemon
