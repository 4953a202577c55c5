#include "core/async/async.h"

namespace daglane {

void AsyncScope::Spawn(Async<> coroutine) {
  const auto spawned = running_.insert(running_.end(), std::move(coroutine));
  auto finish = [this, spawned]() noexcept {
    spawned->await_resume();
    running_.erase(spawned);
  };
  spawned->await_ready() ? finish() : spawned->await_suspend(finish);
}

void Waker::operator()() const {
  const std::shared_ptr<std::coroutine_handle<>> suspended = suspended_.lock();
  if (suspended != nullptr && *suspended) std::exchange(*suspended, nullptr).resume();
}

Async<> Sleep(Clock::duration duration) {
  std::optional<Timer> timer;
  co_await Suspend([&](const Waker& wake) { timer.emplace(Clock::now() + duration, wake); });
}

Async<bool> Readable(DescriptorWatch& watch, Deadline deadline) {
  std::optional<Timer> timer;
  bool is_late = false;
  co_await Suspend([&](const Waker& wake) {
    watch.WhenReadable(wake);
    if (deadline == kNever) return;
    timer.emplace(deadline, [&is_late, wake] {
      is_late = true;
      wake();
    });
  });
  co_return !is_late;
}

Async<> Writable(DescriptorWatch& watch) {
  co_await Suspend([&](const Waker& wake) { watch.WhenWritable(wake); });
}

void AsyncCondition::NotifyAll() {
  for (Waker& wake : std::exchange(waiting_, {})) EventLoop::Current().Post(std::move(wake));
}

Async<bool> AsyncCondition::Until(absl::AnyInvocable<bool()> predicate, Deadline deadline) {
  while (!predicate()) {
    if (deadline != kNever && Clock::now() >= deadline) co_return false;
    std::optional<Timer> timer;
    co_await Suspend([&](const Waker& wake) {
      std::erase_if(waiting_, [](const Waker& earlier) { return earlier.expired(); });
      waiting_.push_back(wake);
      if (deadline != kNever) timer.emplace(deadline, wake);
    });
  }
  co_return true;
}

}  // namespace daglane
