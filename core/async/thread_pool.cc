#include "core/async/thread_pool.h"

#include "core/base/thread.h"

namespace daglane {

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Start(const char* name, int size) {
  ASSIGN_OR_RETURN(const EventLoop loop, EventLoop::Create());
  std::unique_ptr<ThreadPool> pool(new ThreadPool(loop));
  for (int i = 0; i < size; ++i) {
    ASSIGN_OR_RETURN(pool->threads_.emplace_back(), StartThread(name, [loop] { loop.Run(); }));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  loop_.Post([] { EventLoop::Current().Stop(); });
}

Async<> ThreadPool::Release(std::shared_ptr<const void> object) const {
  if (object != nullptr) co_await Run([dropped = std::move(object)] { return true; });
}

}  // namespace daglane
