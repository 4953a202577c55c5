#include <netinet/in.h>
#include <sys/socket.h>

#include <thread>

#include "core/value/error_value.h"
#include "daemon/data/sockets.h"
#include "tests/support/status.h"
#include "tests/support/values.h"
#include "tests/transport/rig.h"
#include "transport/shm/reader.h"
#include "transport/tcp/reader.h"
#include "transport/tcp/writer.h"

namespace daglane::testing {
namespace {

using Role = shm::Segment::Role;

constexpr int64_t kMiB = 1 << 20;

// Gives far longer than it should need.
template <class Condition>
bool Eventually(const Condition& condition) {
  const Deadline deadline = Clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

std::pair<UniqueFd, UniqueFd> ConnectedSockets() {
  client::Address address{.host = "127.0.0.1"};
  const std::vector<UniqueFd> listeners = Must(daemon::ListenOn(address));
  const daemon::SocketAddress place = Must(daemon::Resolve(address))[0];
  UniqueFd near(socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(connect(near.get(), place.get(), place.size) == 0);
  UniqueFd far;
  REQUIRE(Eventually(
      [&] { return (far = UniqueFd(accept(listeners[0].get(), nullptr, nullptr))).valid(); }));
  daemon::PrepareForData(near.get());
  daemon::PrepareForData(far.get());
  return {std::move(near), std::move(far)};
}

// One channel's ends, exactly as shipped.
class Line {
 public:
  explicit Line(const RigOptions& options, tcp::Flow flow = tcp::Flow::kByCredit)
      : depth_(options.depth),
        flow_(flow),
        doorbells_(options.doorbells),
        file_(Must(shm::CreateChannelFile(
            {static_cast<uint32_t>(options.num_readers), static_cast<uint32_t>(depth_), 4096}))) {
    while (std::ssize(doorbells_) <= options.num_readers)
      doorbells_.push_back(Must(Doorbell::Create()));
    if (options.threaded) shared_ = Map(Role::kWriter);
  }

  std::unique_ptr<ChannelWriter> OpenWriter(tcp::Keep keep = tcp::Keep::kOwned) const {
    const auto progress_group = std::make_shared<tcp::ProgressGroup>(Doorbell::Create().value());
    auto writer =
        tcp::MakeWriter(std::make_unique<tcp::Socket>(UniqueFd(dup(sockets_.first.get()))),
                        {depth_, flow_, keep, doorbells_[0]}, progress_group);
    return progress_group->Start().ok() ? std::move(writer) : nullptr;
  }

  // Reader 0 lands the values.
  std::unique_ptr<ChannelReader> OpenReader(int index) const {
    std::unique_ptr<ChannelReader> reader =
        shm::MakeReader(Map(Role::kReader), index, landing_pump_);
    if (index != 0) return reader;
    const auto progress_group = std::make_shared<tcp::ProgressGroup>(landing_pump_);
    reader = tcp::MakeReader(
        std::make_unique<tcp::Socket>(UniqueFd(dup(sockets_.second.get()))),
        shm::MakeWriter(Map(Role::kWriter), {doorbells_.begin() + 1, doorbells_.end()}),
        std::move(reader), {depth_, flow_, doorbells_.size() == 2 ? doorbells_[1] : nullptr},
        progress_group);
    return progress_group->Start().ok() ? std::move(reader) : nullptr;
  }

  // Whether that many values have reached the readers' node.
  bool HasLanded(uint32_t count) const {
    return count == 0 || landing_->entry(count - 1).sequence == count;
  }

  void SendRaw(std::string_view bytes) const {
    REQUIRE(send(sockets_.first.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }
  void Cut() const { shutdown(sockets_.first.get(), SHUT_RDWR); }

 private:
  std::shared_ptr<shm::Segment> Map(Role role) const {
    return shared_ ? shared_ : shm::Segment::Open(UniqueFd(dup(file_.get())), role).value();
  }

  const int depth_;
  const tcp::Flow flow_;
  std::vector<std::shared_ptr<Doorbell>> doorbells_;
  const std::shared_ptr<Doorbell> landing_pump_ = Must(Doorbell::Create());
  const std::pair<UniqueFd, UniqueFd> sockets_ = ConnectedSockets();
  const UniqueFd file_;
  std::shared_ptr<shm::Segment> shared_;
  const std::shared_ptr<shm::Segment> landing_ = Map(Role::kReader);
};

// The suite's single-threaded cases expect an effect as soon as a call returns. A network takes a
// moment, so there the writer waits for each value to land, and for credit that it is owed.
class TcpRig final : public Rig {
 public:
  explicit TcpRig(const RigOptions& options)
      : line_(options),
        depth_(options.depth),
        patient_(options.doorbells.empty()),
        read_(options.num_readers) {}

  std::unique_ptr<ChannelWriter> OpenWriter() override { return std::make_unique<Writer>(*this); }

  std::unique_ptr<ChannelReader> OpenReader(int index) override {
    return std::make_unique<Reader>(*this, index);
  }

 private:
  class Writer final : public ChannelWriter {
   public:
    explicit Writer(TcpRig& rig) : rig_(rig), end_(rig.line_.OpenWriter()) {}
    // What a writer has not sent goes with it.
    ~Writer() override { AwaitLanding(); }

    bool Writable() override {
      const bool owed =
          rig_.patient_ && std::cmp_less(written_ - std::ranges::min(rig_.read_), rig_.depth_);
      return owed ? Eventually([this] { return end_->Writable(); }) : end_->Writable();
    }

    absl::Status Write(Value value) override {
      absl::Status status = end_->Write(std::move(value));
      ++written_;
      if (rig_.patient_) AwaitLanding();
      return status;
    }

    Value Borrow(DType dtype, Dims shape) override { return end_->Borrow(dtype, shape); }

   private:
    void AwaitLanding() const {
      Eventually([this] { return rig_.line_.HasLanded(written_); });
    }

    TcpRig& rig_;
    std::unique_ptr<ChannelWriter> end_;
    uint32_t written_ = 0;
  };

  class Reader final : public ChannelReader {
   public:
    Reader(TcpRig& rig, int index) : count_(rig.read_[index]), end_(rig.line_.OpenReader(index)) {}

    bool Readable() const override { return end_->Readable(); }
    Value Read() override { return ++count_, end_->Read(); }

   private:
    uint32_t& count_;
    std::unique_ptr<ChannelReader> end_;
  };

  Line line_;
  const int depth_;
  const bool patient_;
  std::vector<uint32_t> read_;
};

Value Await(ChannelReader& reader) {
  REQUIRE(Eventually([&] { return reader.Readable(); }));
  return reader.Read();
}

std::string Frame(const Value& value) {
  const tcp::FrameSize size = EncodedSize(value);
  std::vector<uint64_t> words(1 + (size / 8), size);
  Encode(value, reinterpret_cast<std::byte*>(&words[1]));
  return {reinterpret_cast<const char*>(words.data()), words.size() * 8};
}

TEST_CASE("a large value goes on arriving while both owners are busy") {
  const Line line({});
  const auto writer = line.OpenWriter();
  const auto reader = line.OpenReader(0);
  CHECK_FALSE(reader->Readable());
  for (int i = 0; i < 3; ++i) {
    REQUIRE(writer->Writable());
    Must(writer->Write(Filled(40 * kMiB, i)));
  }
  REQUIRE(Eventually([&] { return line.HasLanded(3); }));
  for (int i = 0; i < 3; ++i) CHECK(IsFilled(reader->Read(), 40 * kMiB, i));
}

TEST_CASE("what the socket has no room for is kept if that is safe, and otherwise copied") {
  constexpr int64_t kSize = 32 * kMiB;
  const Line line({});
  const Value owned = Filled(kSize, 1);
  std::vector<uint8_t> memory(kSize, 2);
  const auto writer = line.OpenWriter();
  Must(writer->Write(Value::List({Tensor::View(memory.data(), DType::kUInt8, {kSize}), owned})));
  memory.assign(kSize, 9);
  CHECK_FALSE(detail::IsUnique(owned.raw().owner));
  const auto reader = line.OpenReader(0);
  const Value arrived = Await(*reader);
  CHECK(IsFilled(arrived[0], kSize, 2));
  CHECK(IsFilled(arrived[1], kSize, 1));
  CHECK(Eventually([&] { return detail::IsUnique(owned.raw().owner); }));
}

TEST_CASE("a client may change a tensor as soon as it has written it") {
  const Line line({}, tcp::Flow::kFree);
  Tensor tensor = Filled(32 * kMiB, 1).AsTensor();
  const std::span<uint8_t> elements = tensor.mutable_data<uint8_t>();
  const auto writer = line.OpenWriter(tcp::Keep::kUnshared);
  Must(writer->Write(tensor));
  std::ranges::fill(elements, 2);
  CHECK(IsFilled(Await(*line.OpenReader(0)), 32 * kMiB, 1));
}

TEST_CASE("without credit, values wait in the socket for room") {
  const Line line({.depth = 1}, tcp::Flow::kFree);
  const auto writer = line.OpenWriter();
  const auto reader = line.OpenReader(0);
  for (int i = 0; i < 200; ++i) Must(writer->Write(Filled(1 + (i * 300), i)));
  for (int i = 0; i < 200; ++i) REQUIRE(IsFilled(Await(*reader), 1 + (i * 300), i));
}

TEST_CASE("a value of many large pieces arrives whole") {
  const Line line({});
  Random random(1);
  std::vector<Value> pieces(300);
  for (Value& piece : pieces)
    piece = Filled(Between(random, 3000, 60'000), Between(random, 0, 255));
  const auto writer = line.OpenWriter();
  Must(writer->Write(Value::List(pieces)));
  CHECK(Show(Await(*line.OpenReader(0))) == Show(Value::List(pieces)));
}

TEST_CASE("frames may be cut anywhere, and a damaged one is an error that the next survives") {
  const Line line({});
  const auto reader = line.OpenReader(0);
  std::string damaged = Frame("text");
  damaged[8] = 99;
  for (const char& byte : Frame(7) + damaged + Frame("after")) {
    line.SendRaw({&byte, 1});
    reader->Readable();
  }
  CHECK(Await(*reader).AsInt() == 7);
  CHECK(IsError(Await(*reader)));
  CHECK(Await(*reader).AsString() == "after");
}

TEST_CASE("when the socket ends in mid-value, both ends fall quiet") {
  const Line line({.depth = 2});
  const auto writer = line.OpenWriter();
  const Value sent = Filled(64 * kMiB, 1);
  Must(writer->Write(sent));
  line.Cut();
  const auto reader = line.OpenReader(0);
  CHECK(Eventually([&] { return detail::IsUnique(sent.raw().owner); }));
  Must(writer->Write(1));
  CHECK_FALSE(writer->Writable());
  for (int i = 0; i < 1000; ++i) REQUIRE_FALSE(reader->Readable());
}

TEST_CASE("a sleeping reader wakes on its socket") {
  const std::shared_ptr<Doorbell> doorbell = Must(Doorbell::Create());
  const auto [near, far] = ConnectedSockets();
  Waiter waiter(doorbell, Pace::kSlow);
  Must(waiter.WakeOn(std::array{far.get()}));
  std::jthread sender;
  const Deadline deadline = Clock::now() + std::chrono::seconds(30);
  int polls = 0;
  CHECK(waiter.Wait(
      [&] {
        char byte = 0;
        const bool arrived = recv(far.get(), &byte, 1, MSG_DONTWAIT) == 1;
        // The second poll is the last before it sleeps.
        if (++polls == 2) sender = std::jthread([&] { send(near.get(), "x", 1, 0); });
        return arrived;
      },
      deadline));
  CHECK(Clock::now() < deadline);
}

}  // namespace

std::unique_ptr<Rig> MakeRig(const RigOptions& options) {
  return std::make_unique<TcpRig>(options);
}

}  // namespace daglane::testing
