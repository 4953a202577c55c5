// A session's background thread.
#pragma once

#include <functional>
#include <memory>

#include "core/async/thread_pool.h"

namespace daglane::client {

class Background {
 public:
  // Starts a coroutine on the thread. The function is destroyed once it has returned the coroutine.
  using Start = absl::AnyInvocable<Async<>()>;
  // Any thread may call it, at any time. It does nothing once the thread has stopped.
  using Spawner = std::function<void(Start)>;

  explicit Background(std::unique_ptr<ThreadPool> thread)
      : loop_(thread->loop()), thread_(std::move(thread)) {}

  const EventLoop& loop() const { return loop_; }

  Spawner spawner() {
    return [this, loop = loop_](Start start) {
      loop.Post([this, start = std::move(start)]() mutable { scope_.Spawn(start()); });
    };
  }

  // Returns once all that has been posted has run.
  void Stop() { thread_.reset(); }

 private:
  const EventLoop loop_;
  AsyncScope scope_;
  std::unique_ptr<ThreadPool> thread_;
};

}  // namespace daglane::client
