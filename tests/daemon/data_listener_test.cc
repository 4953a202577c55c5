#include "daemon/data/listener.h"

#include "daemon/data/dialer.h"
#include "tests/support/loop.h"
#include "tests/support/status.h"

// The prebuilt OpenSSL guards its tables with atomics, which ThreadSanitizer cannot see there.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libcrypto.so";
}

namespace daglane::daemon {
namespace {

using testing::Must;
using testing::RunOnLoop;

constexpr std::chrono::seconds kPatience(30);
constexpr ConnectionId kId{7, 3, ConnectionId::kValues};

struct Fixture {
  explicit Fixture(Clock::duration patience = kPatience)
      : listener(Must(DataListener::Open({.host = "127.0.0.1"}, patience))),
        addresses(Must(Resolve({.host = "127.0.0.1", .port = listener->port()}))) {}

  Async<bool> CanDial(ConnectionId connection, std::string_view secret) const {
    const absl::StatusOr<DataConnections> made =
        co_await Dial(addresses, std::span(&connection, 1), secret, kPatience);
    co_return made.ok();
  }

  // A connection that has been greeted.
  Async<UniqueFd> Connect(Challenge& challenge) const {
    UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
    REQUIRE(connect(fd.get(), addresses[0].get(), addresses[0].size) == 0);
    Must(co_await ReceiveWhole(fd.get(), challenge, kPatience));
    co_return fd;
  }

  std::unique_ptr<DataListener> listener;
  std::vector<SocketAddress> addresses;
};

Async<bool> IsDropped(const UniqueFd& fd) {
  char byte = 0;
  const absl::Status received = co_await ReceiveWhole(fd.get(), byte, std::chrono::hours(1));
  co_return !received.ok();
}

TEST_CASE("each connection reaches the part that expects it, under its own name") {
  RunOnLoop([]() -> Async<> {
    const Fixture fixture;
    std::vector<ConnectionId> wanted(100, kId);
    for (int32_t i = 0; i < 100; ++i) wanted[i].channel = i;
    DataListener::Expectation expectation(*fixture.listener, 7, "secret",
                                          {wanted.begin(), wanted.end()});
    const DataConnections dialled =
        Must(co_await Dial(fixture.addresses, wanted, "secret", kPatience));
    const DataConnections answered = co_await expectation.Await();
    for (const ConnectionId& connection_id : wanted) {
      ConnectionId heard{};
      Must(SendAtOnce(dialled.at(connection_id).get(), connection_id));
      Must(co_await ReceiveWhole(answered.at(connection_id).get(), heard, kPatience));
      REQUIRE(heard == connection_id);
    }
  });
}

TEST_CASE("only the graph's own secret opens one of its connections, and only once") {
  RunOnLoop([]() -> Async<> {
    const Fixture fixture;
    const DataListener::Expectation expectation(*fixture.listener, 7, "secret", {kId});
    const DataListener::Expectation other(*fixture.listener, 8, "another",
                                          {{8, 3, ConnectionId::kValues}});
    const std::vector<std::tuple<ConnectionId, std::string, bool>> tries = {
        {kId, "another", false},
        {{7, 4, ConnectionId::kValues}, "secret", false},
        {{9, 3, ConnectionId::kValues}, "secret", false},
        {kId, "secret", true},
        {kId, "secret", false}};
    for (const auto& [connection, secret, is_expected] : tries) {
      const bool is_admitted = co_await fixture.CanDial(connection, secret);
      CHECK(is_admitted == is_expected);
    }
  });
}

TEST_CASE("a proof is good only for the connection that it was made for") {
  RunOnLoop([]() -> Async<> {
    const Fixture fixture;
    const DataListener::Expectation expectation(*fixture.listener, 7, "secret", {kId});
    Challenge first{};
    Challenge second{};
    const UniqueFd rightful = co_await fixture.Connect(first);
    const UniqueFd replaying = co_await fixture.Connect(second);
    Claim claim{kId, RandomBytes()};
    claim.proof = Prove(Prover::kDialler, "secret", first, claim);
    for (const UniqueFd* fd : {&replaying, &rightful}) {
      Must(SendAtOnce(fd->get(), claim));
      const bool is_dropped = co_await IsDropped(*fd);
      CHECK(is_dropped == (fd == &replaying));
    }
  });
}

Async<> EchoProof(int listener) {
  DescriptorWatch watch(listener);
  const UniqueFd fd = co_await Accept(listener, watch);
  Claim claim{};
  Must(SendAtOnce(fd.get(), Challenge{RandomBytes()}));
  Must(co_await ReceiveWhole(fd.get(), claim, kPatience));
  Must(SendAtOnce(fd.get(), claim.proof));
}

TEST_CASE("a dialler does not take its own proof for an answer") {
  RunOnLoop([]() -> Async<> {
    client::Address address{.host = "127.0.0.1"};
    const std::vector<UniqueFd> listeners = Must(ListenOn(address));
    const std::vector<SocketAddress> addresses = Must(Resolve(address));
    AsyncScope impostor;
    impostor.Spawn(EchoProof(listeners[0].get()));
    const auto dialled = co_await Dial(addresses, std::span(&kId, 1), "secret", kPatience);
    CHECK(dialled.status().message() == "what answers there does not know the graph's secret");
  });
}

TEST_CASE("a silent caller holds up no other") {
  RunOnLoop([]() -> Async<> {
    const Fixture fixture(std::chrono::hours(1));
    const DataListener::Expectation expectation(*fixture.listener, 7, "secret", {kId});
    Challenge ignored{};
    const UniqueFd silent = co_await fixture.Connect(ignored);
    REQUIRE(send(silent.get(), "half", 4, 0) == 4);
    const bool is_admitted = co_await fixture.CanDial(kId, "secret");
    CHECK(is_admitted);
  });
}

TEST_CASE("a silent caller is dropped") {
  RunOnLoop([]() -> Async<> {
    const Fixture fixture(std::chrono::milliseconds(10));
    Challenge ignored{};
    const UniqueFd silent = co_await fixture.Connect(ignored);
    const bool is_dropped = co_await IsDropped(silent);
    CHECK(is_dropped);
  });
}

}  // namespace
}  // namespace daglane::daemon
