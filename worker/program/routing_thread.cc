#include "worker/program/routing_thread.h"

#include "core/base/thread.h"

namespace daglane::worker {

absl::StatusOr<std::unique_ptr<RoutingThread>> RoutingThread::Start(Waiter& waiter,
                                                                    std::function<void()> route) {
  ASSIGN_OR_RETURN(std::shared_ptr<stream::Poller> poller, stream::Poller::Create());
  RETURN_IF_ERROR(
      poller->Add(waiter.doorbell()->event_fd(), stream::Poller::Watch::kDoorbell, [] {}));
  std::unique_ptr<RoutingThread> self(
      new RoutingThread(waiter, std::move(route), std::move(poller)));
  ASSIGN_OR_RETURN(self->thread_, StartThread("daglane-routing",
                                              std::bind_front(&RoutingThread::Run, self.get())));
  return self;
}

RoutingThread::~RoutingThread() {
  thread_.request_stop();
  waiter_.doorbell()->RingAll();
}

void RoutingThread::RouteDuring(absl::FunctionRef<void()> method) {
  {
    const std::scoped_lock lock(mutex_);
    is_in_method_ = true;
    waiter_.RingEventFd();
    route_();
  }
  method();
  const std::scoped_lock lock(mutex_);
  is_in_method_ = false;
  waiter_.EndSleep();
}

void RoutingThread::Run(const std::stop_token& stop) {
  while (true) {
    // Whatever happens after this ends the wait below.
    poller_->Dispatch();
    if (stop.stop_requested()) return;
    if (const std::scoped_lock lock(mutex_); is_in_method_) route_();
    AwaitReadable(poller_->fd(), std::chrono::hours(1));
  }
}

}  // namespace daglane::worker
