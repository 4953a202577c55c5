// The doorbell, and the link that carries it to other processes.
#include <sys/eventfd.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/support/status.h"
#include "tests/support/values.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/waiter.h"

namespace daglane::testing {
namespace {

using std::chrono::microseconds;

bool WasSignalled(const Doorbell& doorbell) {
  eventfd_t count = 0;
  return eventfd_read(doorbell.event_fd(), &count) == 0;
}

TEST_CASE("ringing makes no system call unless somebody sleeps or watches") {
  const std::shared_ptr<Doorbell> doorbell = Must(Doorbell::Create());
  Waiter waiter(doorbell);
  CHECK_FALSE(waiter.Wait([] { return false; }, Clock::now() + microseconds(2000)));
  doorbell->Ring();
  CHECK_FALSE(WasSignalled(*doorbell));
  {
    const DoorbellWatch watch = Must(DoorbellWatch::Create(doorbell));
    doorbell->Ring();
    CHECK(WasSignalled(*doorbell));
  }
  doorbell->Ring();
  CHECK_FALSE(WasSignalled(*doorbell));
}

TEST_CASE("a wait does not give up before its deadline") {
  Waiter waiter(Must(Doorbell::Create()));
  for (const int length : {0, 5, 100, 700, 3500}) {
    const Deadline deadline = Clock::now() + microseconds(length);
    CHECK_FALSE(waiter.Wait([] { return false; }, deadline));
    CHECK(Clock::now() >= deadline);
  }
}

TEST_CASE("no wake-up is lost, whichever phase of the wait it meets") {
  const std::shared_ptr<Doorbell> doorbell = Must(Doorbell::Create());
  Waiter waiter(doorbell);
  constexpr int kRounds = 2000;
  std::atomic<int> rung = 0;
  std::atomic<int> heard = 0;
  const std::jthread ringer([&](const std::stop_token& stop) {
    Random random(5);
    for (int round = 1; round <= kRounds; ++round) {
      for (const Deadline until = Clock::now() + microseconds(Between(random, 0, 300));
           Clock::now() < until;) {
      }
      rung = round;
      doorbell->Ring();
      while (heard != round && !stop.stop_requested()) std::this_thread::yield();
    }
  });
  for (int round = 1; round <= kRounds; heard = round++) {
    const Deadline deadline = Clock::now() + std::chrono::seconds(30);
    waiter.Wait([&] { return rung == round; }, deadline);
    REQUIRE(Clock::now() < deadline);
  }
}

TEST_CASE(
    "a frame carries a message, a large value and more descriptors than one system call can") {
  auto [near, far] = Must(ControlSocket::Pair());
  const std::shared_ptr<Doorbell> doorbell = Must(Doorbell::Create());
  auto sent = std::async(std::launch::async, [&] {
    return near.Send("hello", Filled(3'000'000, 4), std::vector<int>(600, doorbell->event_fd()));
  });
  const Frame frame = Must(far.Receive());
  Must(sent.get());
  CHECK(frame.message == "hello");
  CHECK(IsFilled(frame.value, 3'000'000, 4));
  REQUIRE(frame.fds.size() == 600);
  eventfd_write(frame.fds.back().get(), 1);
  CHECK(WasSignalled(*doorbell));

  near = {};
  CHECK(absl::IsUnavailable(far.Receive().status()));
  CHECK(absl::IsUnavailable(far.Send("")));
}

}  // namespace
}  // namespace daglane::testing
