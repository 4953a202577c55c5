// Running a test's coroutines.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "core/async/async.h"

namespace daglane::testing {

// Makes a new loop the current one, runs the coroutine that `test` returns on it until that ends,
// and throws what it threw. A failed REQUIRE is such an exception.
template <class Test>
void RunOnLoop(const Test& test) {
  const EventLoop loop = EventLoop::Create().value();
  loop.MakeCurrent();
  std::exception_ptr thrown;
  auto run = [&]() -> Async<> {
    try {
      co_await test();
    } catch (...) {
      thrown = std::current_exception();
    }
    loop.Stop();
  };
  AsyncScope scope;
  scope.Spawn(run());
  loop.Run();
  if (thrown) std::rethrow_exception(thrown);
}

// Returns once the loop has run all that has been posted so far.
inline Async<> Yield() {
  co_await Suspend([](const Waker& wake) { EventLoop::Current().Post(wake); });
}

}  // namespace daglane::testing
