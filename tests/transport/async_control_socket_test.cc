#include "transport/ipc/async_control_socket.h"

#include <sys/socket.h>

#include "tests/support/loop.h"
#include "tests/support/status.h"

namespace daglane {
namespace {

using testing::Must;
using testing::RunOnLoop;

std::string Text(size_t size) {
  std::string text(size, ' ');
  for (size_t i = 0; i < size; ++i) text[i] = static_cast<char>('a' + (i % 23));
  return text;
}

TEST_CASE("frames of any size keep their order, with both ends on one loop") {
  RunOnLoop([]() -> Async<> {
    auto pair = Must(ControlSocket::Pair());
    AsyncControlSocket near(std::move(pair.first));
    AsyncControlSocket far(std::move(pair.second));
    // The size of each value, and the number of descriptors.
    const std::vector<std::pair<size_t, size_t>> shapes = {
        {0, 0}, {5'000'000, 1}, {1, 253}, {300'000, 254}, {7, 0}};
    for (const auto& [size, fds] : shapes) {
      near.Send(OutgoingFrame(std::to_string(size), Text(size),
                              {.fds = std::vector<int>(fds, STDERR_FILENO)}));
    }
    for (const auto& [size, fds] : shapes) {
      const Frame frame = Must(co_await far.Receive());
      CHECK(frame.message == std::to_string(size));
      CHECK((frame.value.AsString() == Text(size)));
      CHECK(frame.fds.size() == fds);
    }
    near.FinishSending();
    const absl::StatusOr<Frame> end = co_await far.Receive();
    CHECK(absl::IsUnavailable(end.status()));
  });
}

TEST_CASE("a sender that stops in the middle of a frame is not waited for") {
  RunOnLoop([]() -> Async<> {
    auto pair = Must(ControlSocket::Pair());
    AsyncControlSocket reader(std::move(pair.second));
    Must(pair.first.Send("whole"));
    OutgoingFrame large("cut short", Text(5'000'000));
    CHECK(Must(large.SendSome(pair.first.fd(), MSG_DONTWAIT)) == FrameProgress::kPartial);
    CHECK(reader.TryReceive().value().message == "whole");
    CHECK_FALSE(reader.TryReceive());

    while (Must(large.SendSome(pair.first.fd(), MSG_DONTWAIT)) != FrameProgress::kComplete)
      REQUIRE_FALSE(reader.TryReceive());
    const Frame frame = Must(co_await reader.Receive());
    CHECK((frame.value.AsString() == Text(5'000'000)));
  });
}

}  // namespace
}  // namespace daglane
