// Moves a program's values while the actor's own thread is inside a method. So an execution that
// skips that method does not wait for it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "transport/ipc/waiter.h"
#include "transport/stream/poller.h"

namespace daglane::worker {

class RoutingThread {
 public:
  // `waiter` is the worker's. `route` is never called on two threads at once.
  static absl::StatusOr<std::unique_ptr<RoutingThread>> Start(Waiter& waiter,
                                                              std::function<void()> route);
  ~RoutingThread();

  // Calls `method`, and meanwhile has `route` called after each ring of the worker's doorbell.
  void RouteDuring(absl::FunctionRef<void()> method);

 private:
  RoutingThread(Waiter& waiter, std::function<void()> route, std::shared_ptr<stream::Poller> poller)
      : waiter_(waiter), route_(std::move(route)), poller_(std::move(poller)) {}

  void Run(const std::stop_token& stop);

  Waiter& waiter_;
  const std::function<void()> route_;
  const std::shared_ptr<stream::Poller> poller_;
  std::mutex mutex_;
  bool is_in_method_ = false;
  std::jthread thread_;
};

}  // namespace daglane::worker
