#include <fcntl.h>

#include <array>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/async/thread_pool.h"
#include "core/base/file.h"
#include "tests/support/loop.h"
#include "tests/support/status.h"

namespace daglane {
namespace {

using testing::Must;
using testing::RunOnLoop;
using testing::Yield;

Async<int> Doubled(int number) { co_return 2 * number; }

TEST_CASE("a long run of coroutines that never wait takes no stack") {
  RunOnLoop([]() -> Async<> {
    int64_t sum = 0;
    for (int i = 0; i < 200'000; ++i) sum += co_await Doubled(i);
    CHECK(sum == int64_t{200'000} * 199'999);
  });
}

TEST_CASE("cancelling runs a coroutine's destructors, and a wake-up on its way is dropped") {
  RunOnLoop([]() -> Async<> {
    const Future<int> future;
    std::string story;
    auto inner = [&]() -> Async<> {
      const absl::Cleanup note = [&] { story += "inner "; };
      co_await future.Wait();
      story += "resumed ";
    };
    auto outer = [&]() -> Async<> {
      const absl::Cleanup note = [&] { story += "outer"; };
      co_await inner();
    };
    AsyncScope scope;
    scope.Spawn(outer());
    future.Set(1);
    CHECK(story.empty());
    scope.Cancel();
    co_await Yield();
    CHECK(story == "inner outer");
  });
}

TEST_CASE("a wait ends at its deadline, and not before") {
  RunOnLoop([]() -> Async<> {
    std::array<int, 2> ends{};
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
    const UniqueFd output(ends[0]);
    const UniqueFd input(ends[1]);
    DescriptorWatch watch(output.get());
    const Deadline deadline = Clock::now() + std::chrono::milliseconds(5);
    const bool is_readable = co_await Readable(watch, deadline);
    CHECK_FALSE(is_readable);
    CHECK(Clock::now() >= deadline);

    // What was written before a wait began counts, for as long as it is unread.
    REQUIRE(WriteAll(input.get(), "x"));
    for (int i = 0; i < 3; ++i) co_await Readable(watch);

    const Future<int> never;
    const bool is_set = co_await never.Wait(Clock::now() + std::chrono::milliseconds(1));
    CHECK_FALSE(is_set);
  });
}

TEST_CASE("a pool runs functions elsewhere, and returns their results and exceptions here") {
  RunOnLoop([]() -> Async<> {
    const std::unique_ptr<ThreadPool> pool = Must(ThreadPool::Start("test", 3));
    const std::thread::id here = std::this_thread::get_id();
    for (int i = 0; i < 1000; ++i) {
      const std::thread::id there = co_await pool->Run([] { return std::this_thread::get_id(); });
      REQUIRE(there != here);
      REQUIRE(std::this_thread::get_id() == here);
    }
    std::string caught;
    try {
      co_await pool->Run([]() -> int { throw std::runtime_error("from the pool"); });
    } catch (const std::runtime_error& error) {
      caught = error.what();
    }
    CHECK(caught == "from the pool");

    auto object = std::make_shared<int>();
    const std::weak_ptr<int> watched = object;
    co_await pool->Release(std::move(object));
    CHECK(watched.expired());
  });
}

TEST_CASE("a guarded callback runs in order on its loop, and not once its guard has gone") {
  RunOnLoop([]() -> Async<> {
    std::vector<int> heard;
    std::optional<CallbackGuard> guard(std::in_place);
    const auto tell = guard->Wrap([&](int number) { heard.push_back(number); });
    std::thread([&] { tell(1), tell(2); }).join();
    CHECK(heard.empty());
    co_await Yield();
    tell(3);
    guard.reset();
    tell(4);
    co_await Yield();
    CHECK(heard == std::vector{1, 2});
  });
}

}  // namespace
}  // namespace daglane
