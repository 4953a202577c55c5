#include "daemon/data/listener.h"

#include <future>

#include "daemon/data/dialer.h"
#include "tests/support/status.h"

// The prebuilt OpenSSL guards its tables with atomics, which ThreadSanitizer cannot see there.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libcrypto.so";
}

namespace daglane::daemon {
namespace {

using testing::Must;

constexpr std::chrono::seconds kPatience(30);
constexpr ConnectionId kLine{7, 3, ConnectionId::kValues};

struct Fixture {
  explicit Fixture(Clock::duration patience = kPatience)
      : port(Must(DataListener::Open({.host = "127.0.0.1"}, patience))) {}

  client::Address address() const { return {.host = "127.0.0.1", .port = port->port()}; }

  absl::StatusOr<DataConnections> Call(const std::vector<ConnectionId>& connections,
                                       std::string_view secret) const {
    return Dial(address().ToString(), connections, secret, kPatience, NeverCancelled);
  }

  // A connection that has been greeted.
  UniqueFd Connect(Challenge& challenge) const {
    const SocketAddress place = Must(Resolve(address()))[0];
    UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
    REQUIRE(connect(fd.get(), place.get(), place.size) == 0);
    REQUIRE(recv(fd.get(), &challenge, sizeof challenge, MSG_WAITALL) == sizeof challenge);
    return fd;
  }

  std::unique_ptr<DataListener> port;
};

bool IsDropped(const UniqueFd& fd) {
  char byte = 0;
  return recv(fd.get(), &byte, 1, 0) <= 0;
}

TEST_CASE("each connection reaches the part that expects it, under its own name") {
  const Fixture fixture;
  std::vector<ConnectionId> wanted(100, kLine);
  for (int32_t i = 0; i < 100; ++i) wanted[i].channel = i;
  DataListener::Expectation expectation(*fixture.port, 7, "secret", {wanted.begin(), wanted.end()});
  const DataConnections dialled = Must(fixture.Call(wanted, "secret"));
  const DataConnections answered = Must(expectation.Await(NeverCancelled));
  for (const ConnectionId& connection_id : wanted) {
    ConnectionId heard{};
    REQUIRE(send(dialled.at(connection_id).get(), &connection_id, sizeof connection_id, 0) ==
            sizeof connection_id);
    REQUIRE(recv(answered.at(connection_id).get(), &heard, sizeof heard, MSG_WAITALL) ==
            sizeof heard);
    REQUIRE(heard == connection_id);
  }
}

TEST_CASE("only the graph's own secret opens one of its lines, and only once") {
  const Fixture fixture;
  const DataListener::Expectation expectation(*fixture.port, 7, "secret", {kLine});
  const DataListener::Expectation other(*fixture.port, 8, "another",
                                        {{8, 3, ConnectionId::kValues}});
  CHECK_FALSE(fixture.Call({kLine}, "another").ok());
  CHECK_FALSE(fixture.Call({{7, 4, ConnectionId::kValues}}, "secret").ok());
  CHECK_FALSE(fixture.Call({{9, 3, ConnectionId::kValues}}, "secret").ok());
  CHECK(fixture.Call({kLine}, "secret").ok());
  CHECK_FALSE(fixture.Call({kLine}, "secret").ok());
}

TEST_CASE("a proof is good only for the connection that it was made for") {
  const Fixture fixture;
  const DataListener::Expectation expectation(*fixture.port, 7, "secret", {kLine});
  Challenge first{};
  Challenge second{};
  const UniqueFd rightful = fixture.Connect(first);
  const UniqueFd replaying = fixture.Connect(second);
  Claim claim{kLine, RandomBytes()};
  claim.proof = Prove(Prover::kDialler, "secret", first, claim);
  for (const UniqueFd* fd : {&replaying, &rightful}) {
    REQUIRE(send(fd->get(), &claim, sizeof claim, 0) == sizeof claim);
    CHECK(IsDropped(*fd) == (fd == &replaying));
  }
}

TEST_CASE("a dialler does not take its own proof for an answer") {
  client::Address address{.host = "127.0.0.1"};
  const std::vector<UniqueFd> listeners = Must(ListenOn(address));
  auto dialled = std::async(std::launch::async, [&] {
    return Dial(address.ToString(), std::array{kLine}, "secret", kPatience, NeverCancelled)
        .status();
  });
  UniqueFd fd;
  while (!fd.valid()) fd = UniqueFd(accept(listeners[0].get(), nullptr, nullptr));
  const Challenge challenge{RandomBytes()};
  Claim claim{};
  REQUIRE(send(fd.get(), &challenge, sizeof challenge, 0) == sizeof challenge);
  REQUIRE(recv(fd.get(), &claim, sizeof claim, MSG_WAITALL) == sizeof claim);
  REQUIRE(send(fd.get(), &claim.proof, sizeof claim.proof, 0) == sizeof claim.proof);
  CHECK(dialled.get().message() == "what answers there does not know the graph's secret");
}

TEST_CASE("a silent caller holds up no other") {
  const Fixture fixture(std::chrono::hours(1));
  const DataListener::Expectation expectation(*fixture.port, 7, "secret", {kLine});
  Challenge ignored{};
  const UniqueFd silent = fixture.Connect(ignored);
  REQUIRE(send(silent.get(), "half", 4, 0) == 4);
  CHECK(fixture.Call({kLine}, "secret").ok());
}

TEST_CASE("a silent caller is dropped") {
  const Fixture fixture(std::chrono::milliseconds(10));
  Challenge ignored{};
  CHECK(IsDropped(fixture.Connect(ignored)));
}

}  // namespace
}  // namespace daglane::daemon
