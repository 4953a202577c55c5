// A fixed number of threads that run one event loop.
#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/async/future.h"

namespace daglane {

// A pool of one thread is an ordinary loop, which can own objects, timers and coroutines. A larger
// one only runs functions, which may block.
class ThreadPool {
 public:
  // `name` is what ps and debuggers show, and has at most 15 bytes.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Start(const char* name, int size);

  // Returns once all that has been posted has run.
  ~ThreadPool();

  const EventLoop& loop() const { return loop_; }

  // Runs `function` on the pool, and returns its result, or throws its exception, on the current
  // loop. The function runs even if the caller is cancelled, so it must own all that it uses. It is
  // destroyed on the pool too.
  template <class Function, class Result = std::invoke_result_t<Function>>
  Async<Result> Run(Function function) const {
    using Outcome = std::variant<std::exception_ptr, Result>;
    const Future<Outcome> outcome;
    loop_.Post([function = std::move(function), set = outcome.Setter()]() mutable {
      Outcome result;
      try {
        result = Function(std::move(function))();
      } catch (const std::exception&) {
        result = std::current_exception();
      }
      set(std::move(result));
    });
    co_await outcome.Wait();
    // The pool may be the last to drop the future, and must not destroy the exception with it.
    Outcome result = std::move(outcome.value());
    if (result.index() == 0) std::rethrow_exception(std::get<0>(result));
    co_return std::get<1>(std::move(result));
  }

  // Drops a reference on the pool, because the object's destructor may block. It may be null.
  Async<> Release(std::shared_ptr<const void> object) const;

 private:
  explicit ThreadPool(EventLoop loop) : loop_(std::move(loop)) {}

  const EventLoop loop_;
  std::vector<std::jthread> threads_;
};

}  // namespace daglane
