// The connections of ordinary calls, with both ends on one thread so that each step is chosen.
#include <sys/socket.h>

#include <deque>

#include "tests/support/status.h"
#include "tests/support/values.h"
#include "transport/ipc/frame.h"
#include "transport/stream/call_header.h"
#include "transport/stream/ring.h"
#include "transport/stream/value_reader.h"
#include "transport/stream/value_writer.h"

namespace daglane::testing {
namespace {

using stream::RingFile;
using stream::Side;

struct Ends {
  explicit Ends(bool over_socket) {
    std::array<std::vector<UniqueFd>, 2> fds;
    if (over_socket) {
      std::array<int, 2> pair{};
      REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) == 0);
      for (const int side : {0, 1}) fds[side].emplace_back(pair[side]);
    } else {
      const UniqueFd file = rings.emplace(Must(RingFile::Create())).TakeFile();
      for (std::vector<UniqueFd>& each : fds)
        each = Must(Descriptors{{file.get(), bell->page_fd(), bell->event_fd()}}.Duplicate());
    }
    caller = Must(stream::OpenByteStream(std::move(fds[0]), Side::kCaller));
    worker = Must(stream::OpenByteStream(std::move(fds[1]), Side::kWorker));
    reader.emplace(*worker, bell);
  }

  void Send(Value value) {
    writer.Add(std::move(value));
    writer.Send();
  }

  void End() {
    rings ? rings->SetState(RingFile::State::kEnded)
          : static_cast<void>(shutdown(caller->socket(), SHUT_RDWR));
  }

  std::shared_ptr<Doorbell> bell = Must(Doorbell::Create());
  std::optional<RingFile> rings;
  std::unique_ptr<stream::ByteStream> caller;
  std::unique_ptr<stream::ByteStream> worker;
  stream::ValueWriter writer{tcp::Keep::kUnshared, bell};
  std::optional<stream::ValueReader> reader;
};

TEST_CASE("random values arrive in order, however the two ends take turns") {
  for (const bool over_socket : {false, true}) {
    Ends ends(over_socket);
    Random random(5);
    std::deque<std::string> expected;
    for (int step = 0; step < 1500 || !expected.empty(); ++step) {
      if (step == 20) ends.writer.Connect(*ends.caller);
      const int action = Between(random, 0, 2);
      if (action == 0 && step < 1500) {
        const Value value = step % 100 == 0 ? Value(Filled(700'000, 3)) : RandomValue(random);
        expected.push_back(Show(value));
        ends.Send(value);
      } else if (action == 1) {
        ends.writer.Flush();
      } else if (const std::optional<Value> value = ends.reader->Receive()) {
        REQUIRE(Show(*value) == expected.at(0));
        expected.pop_front();
      }
    }
    CHECK(ends.writer.flushed());
  }
}

TEST_CASE("a message that is held keeps those after it waiting") {
  Ends ends(/*over_socket=*/false);
  ends.writer.Connect(*ends.caller);
  ends.Send(1);
  ends.writer.Add(2);
  ends.writer.Hold();
  ends.Send(3);
  CHECK(ends.reader->Receive().value_or(0).AsInt() == 1);
  CHECK_FALSE(ends.reader->Receive());
  ends.writer.Release();
  ends.writer.Flush();
  for (const int number : {2, 3}) CHECK(ends.reader->Receive().value_or(0).AsInt() == number);
}

TEST_CASE("what was sent whole is read after the end, and the rest is dropped") {
  for (const bool over_socket : {false, true}) {
    Ends ends(over_socket);
    ends.writer.Connect(*ends.caller);
    ends.Send(1);
    ends.Send(Filled(8 << 20, 2));
    CHECK(ends.caller->TakesNewCalls());
    ends.End();
    CHECK_FALSE(ends.caller->TakesNewCalls());
    CHECK_FALSE(ends.writer.flushed());
    ends.writer.Flush();
    CHECK(ends.writer.flushed());
    CHECK(ends.reader->Receive().value_or(0).AsInt() == 1);
    CHECK_FALSE(ends.reader->Receive());
    CHECK(ends.reader->ended());
  }
}

TEST_CASE("a header that is cut short or changed is refused, or read within its bytes") {
  const Ticket ticket{.source = 7, .number = 9, .precedents = {{.source = 3, .count = 4}}};
  const std::array<Value, 4> parts = {"method", Value::List({"key"}), 1, 2};
  std::string bytes;
  const Value encoded = stream::CallHeader::Encode(parts, ticket, bytes);
  const stream::CallHeader header = Must(stream::CallHeader::Parse(encoded));
  CHECK(header.num_args == 2);
  CHECK(header.ticket.number == 9);
  CHECK(header.ticket.precedents.at(0).count == 4);
  const auto signature = Must(stream::MethodSignature::Parse(header.signature));
  CHECK(signature.method == "method");
  CHECK(signature.keywords == std::vector<std::string>{"key"});

  int num_read = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    num_read += stream::CallHeader::Parse(Value::Bytes(bytes.substr(0, at))).ok() ? 1 : 0;
    std::string changed = bytes;
    changed[at] = '\xff';
    const Value damaged = Value::Bytes(changed);
    if (const auto parsed = stream::CallHeader::Parse(damaged); parsed.ok())
      std::ignore = stream::MethodSignature::Parse(parsed->signature);
  }
  // That is the header without its one precedent.
  CHECK(num_read == 1);
}

}  // namespace
}  // namespace daglane::testing
