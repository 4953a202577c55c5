// What a channel must do when its ends run at the same time.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "tests/support/status.h"
#include "tests/support/values.h"
#include "tests/transport/rig.h"
#include "transport/ipc/waiter.h"

namespace daglane::testing {
namespace {

constexpr int kReaders = 3;
constexpr int kValues = 2000;

// Each side pauses now and then for long enough that the other falls asleep, and has to be rung.
class Party {
 public:
  explicit Party(bool threaded) {
    RigOptions options{.num_readers = kReaders, .depth = 2, .threaded = threaded};
    for (int i = 0; i <= kReaders; ++i) options.doorbells.push_back(Must(Doorbell::Create()));
    for (const auto& doorbell : options.doorbells) waiters_.emplace_back(doorbell);
    rig_ = MakeRig(options);
  }

  // These two say whether all went as it should. They use no assertion, which is not safe here.
  bool WriteAll(int count = kValues) {
    const std::unique_ptr<ChannelWriter> writer = rig_->OpenWriter();
    for (int i = 0; i < count; ++i) {
      Dawdle(0, i);
      Tensor tensor =
          BorrowOrAllocate(i % 2 == 0 ? writer.get() : nullptr, DType::kUInt8, {SizeOf(i)})
              .AsTensor();
      std::ranges::fill(tensor.mutable_data<uint8_t>(), i);
      if (!Await(0, [&] { return writer->Writable(); })) return false;
      if (!writer->Write(std::move(tensor)).ok()) return false;
    }
    return true;
  }

  bool ReadAll(int index) {
    const std::unique_ptr<ChannelReader> reader = rig_->OpenReader(index);
    std::vector<std::pair<int, Value>> kept((2 * index) + 1);
    for (int i = 0; i < kValues; ++i) {
      Dawdle(index + 1, i);
      if (!Await(index + 1, [&] { return reader->Readable(); })) return false;
      auto& [number, value] = kept[i % kept.size()];
      if (!value.is_null() && !IsValue(value, number)) return false;
      // Some are dropped on another thread.
      if (i % 64 == 0) std::jthread([gone = std::move(value)] {}).join();
      number = i;
      value = reader->Read();
      if (!IsValue(value, i)) return false;
    }
    return true;
  }

  static bool IsValue(const Value& value, int number) {
    return IsFilled(value, SizeOf(number), number);
  }
  Rig& rig() { return *rig_; }

 private:
  static int64_t SizeOf(int number) {
    return number % 3 == 0 ? 8 : 1 + ((number * 7919) % (40 * number));
  }

  static void Dawdle(int who, int number) {
    if (number % 97 == who * 20) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  // A lost wake-up would still be noticed at the deadline, so reaching that counts as failure.
  template <class Ready>
  bool Await(int who, const Ready& ready) {
    const Deadline deadline = Clock::now() + std::chrono::seconds(30);
    return waiters_[who].Wait(ready, deadline) && Clock::now() < deadline;
  }

  std::vector<Waiter> waiters_;
  std::unique_ptr<Rig> rig_;
};

template <class Body>
int Fork(const Body& body) {
  const int pid = fork();
  if (pid == 0) _exit(body() ? 0 : 1);
  REQUIRE(pid > 0);
  return pid;
}

int StatusOf(int pid) {
  int status = -1;
  waitpid(pid, &status, 0);
  return status;
}

TEST_CASE("values cross between threads") {
  Party party(/*threaded=*/true);
  std::vector<std::future<bool>> readers(kReaders);
  for (int i = 0; i < kReaders; ++i)
    readers[i] = std::async(std::launch::async, [&, i] { return party.ReadAll(i); });
  CHECK(party.WriteAll());
  for (std::future<bool>& reader : readers) CHECK(reader.get());
}

TEST_CASE("values cross between processes") {
  Party party(/*threaded=*/false);
  std::vector<int> readers(kReaders);
  for (int i = 0; i < kReaders; ++i) readers[i] = Fork([&] { return party.ReadAll(i); });
  CHECK(party.WriteAll());
  for (const int reader : readers) CHECK(StatusOf(reader) == 0);
}

TEST_CASE("a writer that is killed leaves only whole values behind") {
  Random random(4);
  for (int round = 0; round < 10; ++round) {
    Party party(/*threaded=*/false);
    const int writer = Fork([&] { return party.WriteAll(1'000'000); });
    std::vector<std::unique_ptr<ChannelReader>> readers(kReaders);
    for (int i = 0; i < kReaders; ++i) readers[i] = party.rig().OpenReader(i);
    int next = 0;
    auto drain = [&](int most) {
      for (; next < most && readers[0]->Readable(); ++next) {
        for (const auto& reader : readers) REQUIRE(Party::IsValue(reader->Read(), next));
      }
    };
    for (const int enough = Between(random, 1, 200); next < enough; std::this_thread::yield())
      drain(enough);
    kill(writer, SIGKILL);
    CHECK(WIFSIGNALED(StatusOf(writer)));
    drain(1'000'000);
  }
}

}  // namespace
}  // namespace daglane::testing
