#include "core/async/thread_pool.h"

#include <pthread.h>

#include <system_error>

namespace daglane {

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Start(const std::string& name,
                                                              int size) try {
  ASSIGN_OR_RETURN(const EventLoop loop, EventLoop::Create());
  std::unique_ptr<ThreadPool> pool(new ThreadPool(loop));
  for (int i = 0; i < size; ++i) {
    std::jthread& thread = pool->threads_.emplace_back([loop] { loop.Run(); });
    pthread_setname_np(thread.native_handle(), name.c_str());
  }
  return pool;
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot start a thread: ", error.what(), ". Raise `ulimit -u`."));
}

ThreadPool::~ThreadPool() {
  loop_.Post([] { EventLoop::Current().Stop(); });
}

Async<> ThreadPool::Release(std::shared_ptr<const void> object) const {
  if (object != nullptr) co_await Run([dropped = std::move(object)] { return true; });
}

}  // namespace daglane
