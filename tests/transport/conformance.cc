// What every channel must do, seen from one thread.
#include <deque>

#include "core/value/error_value.h"
#include "tests/support/status.h"
#include "tests/support/values.h"
#include "tests/transport/rig.h"

namespace daglane::testing {
namespace {

constexpr int64_t kLarge = 100'000;

struct Ends {
  explicit Ends(int num_readers = 1, int depth = 4)
      : rig(MakeRig({.num_readers = num_readers, .depth = depth})), writer(rig->OpenWriter()) {
    for (int i = 0; i < num_readers; ++i) readers.push_back(rig->OpenReader(i));
  }

  void Write(Value value) const {
    REQUIRE(writer->Writable());
    Must(writer->Write(std::move(value)));
  }

  Value Read(int reader = 0) const {
    REQUIRE(readers[reader]->Readable());
    return readers[reader]->Read();
  }

  Tensor Borrow(uint8_t element) const {
    Tensor tensor = BorrowOrAllocate(writer.get(), DType::kUInt8, {kLarge}).AsTensor();
    REQUIRE(tensor.writable());
    std::ranges::fill(tensor.mutable_data<uint8_t>(), element);
    return tensor;
  }

  std::unique_ptr<Rig> rig;
  std::unique_ptr<ChannelWriter> writer;
  std::vector<std::unique_ptr<ChannelReader>> readers;
};

TEST_CASE("every reader gets every value in order, whatever is kept and dropped") {
  for (const int depth : {1, 3, 8}) {
    const Ends ends(3, depth);
    Random random(depth);
    std::array<std::deque<std::string>, 3> unread;
    std::vector<std::pair<Value, std::string>> kept;
    for (int step = 0; step < 3000; ++step) {
      const int turn = Between(random, 0, 4);
      if (turn == 3) {
        Value value =
            random() % 8 == 0 ? ends.Borrow(static_cast<uint8_t>(step)) : RandomValue(random, 2);
        if (!ends.writer->Writable()) {
          REQUIRE(std::ssize(std::ranges::max(unread, {}, &std::deque<std::string>::size)) >=
                  depth);
          continue;
        }
        for (auto& queue : unread) queue.push_back(Show(value));
        if (random() % 4 == 0) kept.emplace_back(value, Show(value));
        ends.Write(std::move(value));
      } else if (turn == 4 && !kept.empty()) {
        std::swap(kept[random() % kept.size()], kept.back());
        REQUIRE(Show(kept.back().first) == kept.back().second);
        kept.pop_back();
      } else if (turn < 3) {
        REQUIRE(ends.readers[turn]->Readable() == !unread[turn].empty());
        if (unread[turn].empty()) continue;
        const Value value = ends.Read(turn);
        REQUIRE(Show(value) == unread[turn].front());
        if (random() % 3 == 0) kept.emplace_back(value, unread[turn].front());
        unread[turn].pop_front();
      }
    }
  }
}

TEST_CASE("a channel is bounded, and the slowest reader sets the pace") {
  for (const int64_t size : {int64_t{1}, kLarge}) {
    const Ends ends(2);
    int written = 0;
    for (; written < 1000 && ends.writer->Writable(); ++written) {
      ends.Write(Filled(size, written));
      ends.Read(0);
    }
    CHECK(written >= 4);
    CHECK(written < 1000);
    for (int i = 0; written - i >= 4; ++i) REQUIRE(IsFilled(ends.Read(1), size, i));
    CHECK(ends.writer->Writable());
  }
}

TEST_CASE("kept values stay valid, hold up nothing, and outlive the channel") {
  std::vector<Value> kept;
  {
    const Ends ends(2, 1);
    for (int i = 0; i < 50; ++i) {
      ends.Write(kept.emplace_back(ends.Borrow(i)));
      kept.push_back(ends.Read(0));
      kept.push_back(ends.Read(1));
    }
  }
  for (int i = 0; i < 150; ++i) REQUIRE(IsFilled(kept[i], kLarge, i / 3));
}

TEST_CASE("values that keep growing still arrive, aligned") {
  const Ends ends;
  for (int64_t size = 1; size < 20'000'000; size *= 3) {
    ends.Write(Filled(size, 9));
    const Value value = ends.Read();
    REQUIRE(IsFilled(value, size, 9));
    REQUIRE(reinterpret_cast<uintptr_t>(value.raw().data) % 64 == 0);
  }
}

TEST_CASE("a sole reader may write in place") {
  const Ends ends;
  ends.Write(Filled(kLarge, 1));
  CHECK(ends.Read().AsTensor().writable());
  ends.Write(ends.Borrow(1));
  CHECK(ends.Read().AsTensor().writable());
}

TEST_CASE("nobody sees another's change") {
  for (const int num_readers : {1, 2}) {
    const Ends ends(num_readers);
    Tensor sent = ends.Borrow(1);
    ends.Write(sent);
    Tensor changed = ends.Read(0).AsTensor();
    std::ranges::fill(changed.mutable_data<uint8_t>(), 2);
    CHECK(IsFilled(sent, kLarge, 1));
    std::ranges::fill(sent.mutable_data<uint8_t>(), 3);
    CHECK(IsFilled(changed, kLarge, 2));
    if (num_readers == 2) CHECK(IsFilled(ends.Read(1), kLarge, 1));
  }
}

TEST_CASE("a write has finished with the memory that its value views") {
  const Ends ends;
  std::vector<uint8_t> memory(kLarge, 1);
  ends.Write(Value::List({Tensor::View(memory.data(), DType::kUInt8, {kLarge / 2}, {2})}));
  memory.assign(kLarge, 2);
  const Value arrived = ends.Read()[0];
  CHECK(arrived.AsTensor().contiguous());
  CHECK(IsFilled(arrived, kLarge / 2, 1));
}

TEST_CASE("a borrowed tensor may be dropped, nested, or written twice") {
  const Ends ends(1, 2);
  for (int i = 0; i < 20; ++i) ends.Borrow(0);
  const Tensor tensor = ends.Borrow(5);
  ends.Write(Value::List({tensor}));
  CHECK(IsFilled(ends.Read()[0], kLarge, 5));
  ends.Write(tensor);
  ends.Write(tensor);
  CHECK(IsFilled(ends.Read(), kLarge, 5));
  CHECK(IsFilled(ends.Read(), kLarge, 5));
}

TEST_CASE("errors and deep values cross like any other") {
  const Ends ends;
  const ErrorInfo error{ErrorCode::kTaskFailed,  "why", "type", "task", "actor", "node",
                        std::string(50'000, 't')};
  REQUIRE(ends.writer->Writable());
  WriteError(*ends.writer, PackError(error));
  ends.Write(Nested(64));
  CHECK(Show(ends.Read()) == Show(PackError(error)));
  CHECK(Show(ends.Read()) == Show(Nested(64)));
}

}  // namespace
}  // namespace daglane::testing
