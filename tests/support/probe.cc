// The actors that end-to-end tests run.
#include <daglane/actor.h>
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <numeric>
#include <thread>

#include "tests/support/mixer.h"

namespace daglane::testing {

// Holds until the test makes the file, so that tests need not guess how long things take.
static void AwaitFile(const std::string& path) {
  std::ofstream(path + ".waiting").flush();
  while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

struct Pose {
  double x;
  int32_t id;
};

// NOLINTBEGIN(readability-convert-member-functions-to-static): an actor's methods are members.
class Probe {
 public:
  explicit Probe(const Value& init) : init_(init) {
    if (init.kind() != Value::Kind::kMap) return;
    if (const Value* path = init.Find("touch"))
      std::ofstream(std::string(path->AsString())).flush();
    if (const Value* gate = init.Find("gate")) AwaitFile(std::string(gate->AsString()));
    if (const Value* text = init.Find("throw"))
      throw std::domain_error(std::string(text->AsString()));
    if (init.Find("crash") != nullptr) Crash({});
    if (const Value* path = init.Find("farewell")) farewell_ = path->AsString();
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() {
    if (!farewell_.empty()) std::ofstream(farewell_) << "destroyed\n";
  }

  Value Echo(Value value) { return value; }
  Value Init() const { return init_; }
  int64_t Add(int64_t a, int64_t b) noexcept { return a + b; }
  int64_t Count(const Value& /*trigger*/) { return ++count_; }
  int64_t Tick() { return ++count_; }
  int64_t Number(Context& context) { return context.execution(); }
  std::tuple<int64_t, int64_t> DivMod(int64_t a, int64_t b) { return {a / b, a % b}; }
  double Scale(double x, const Keywords& keywords) {
    const Value* offset = keywords.Find("offset");
    return (x * keywords["gain"].AsFloat()) + (offset != nullptr ? offset->AsFloat() : 0);
  }
  std::vector<std::string> Label(std::string_view prefix, const std::vector<uint8_t>& numbers) {
    std::vector<std::string> labels;
    labels.reserve(numbers.size());
    for (const uint8_t number : numbers)
      labels.push_back(std::string(prefix) + std::to_string(number));
    return labels;
  }

  // A string is the path of a file to wait for.
  Value Gate(Value value) {
    if (value.kind() == Value::Kind::kString) AwaitFile(std::string(value.AsString()));
    return value;
  }
  void Print(std::string_view text) {
    std::cout << text << '\n';
    std::cerr << "error: " << text << '\n';
  }

  [[gnu::noinline]] int64_t Positive(int64_t x) {
    if (x <= 0) throw std::out_of_range(std::to_string(x) + " is not positive");
    return x;
  }
  void ThrowInt() { throw 7; }  // NOLINT(hicpp-exception-baseclass)
  void ThrowLong(int64_t size) { throw std::runtime_error(std::string(size, '\xff')); }
  // Crashes unless it is given a number.
  Value Crash(Value value) {
    if (value.kind() == Value::Kind::kInt) return value;
    std::cout << "last words\n";
    std::abort();
  }
  void Exit(int status) { std::exit(status); }
  int Dereference(int64_t address) { return *std::bit_cast<const volatile int*>(address); }
  [[gnu::noinline]] int64_t Recurse(int64_t depth) {
    const volatile int64_t kept = depth;
    return depth == 0 ? 0 : Recurse(depth - 1) ^ kept;
  }
  // glibc aborts inside free, where a second thread makes it hold the heap's lock.
  void FreeTwice() {
    void* volatile block = std::malloc(5000);
    void* volatile next = std::malloc(5000);
    for (void* const each : {block, block, next}) std::free(each);
  }

  Pose Move(const Pose& pose, double step) { return {pose.x + step, pose.id}; }
  std::vector<Pose> Reverse(std::vector<Pose> poses) {
    std::ranges::reverse(poses);
    return poses;
  }

  Tensor Fill(Context& context, int64_t size, uint8_t element) {
    Tensor tensor = context.BorrowOutput(DType::kUInt8, {size});
    std::ranges::fill(tensor.mutable_data<uint8_t>(), element);
    return tensor;
  }
  Tensor FillAndKeep(Context& context, int64_t size, uint8_t element) {
    return kept_.emplace_back(Fill(context, size, element)).AsTensor();
  }
  int64_t Keep(Value value) {
    kept_.push_back(std::move(value));
    return std::ssize(kept_);
  }
  Value Kept() const { return Value::List(kept_); }
  int64_t Sum(const Tensor& x, const Value& /*after*/) {
    return std::accumulate(x.data<uint8_t>().begin(), x.data<uint8_t>().end(), int64_t{0});
  }
  // Says whether that could be done in place.
  bool Zero(Tensor x) {
    const void* before = x.raw().data;
    std::ranges::fill(x.mutable_data<std::byte>(), std::byte{0});
    return x.raw().data == before;
  }
  Tensor Transpose(const Tensor& x) {
    return Tensor::View(x.raw().data, x.dtype(), {x.shape()[1], x.shape()[0]}, {1, x.shape()[1]},
                        x);
  }
  // A view of memory that the next call overwrites.
  Tensor Scratch(uint8_t element) {
    scratch_.fill(element);
    return Tensor::View(scratch_.data(), DType::kUInt8, {std::ssize(scratch_)});
  }

  int Pid() const { return getpid(); }
  bool OnOwnThread() const { return thread_ == std::this_thread::get_id(); }
  int SpawnChild() {
    const int child = fork();
    if (child == 0) {
      sleep(60);
      _exit(0);
    }
    return child;
  }
  Value Surroundings(const std::string& variable) {
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    const char* value = std::getenv(variable.c_str());
    return Value::Map({{"variable", value != nullptr ? value : Value()},
                       {"folder", std::filesystem::current_path().string()},
                       {"cpus", CPU_COUNT(&cpus)}});
  }
  // Needs libcount_allocations.so preloaded.
  int64_t Allocations(const Value& /*after*/) {
    static const auto kCount =
        reinterpret_cast<int64_t (*)()>(dlsym(RTLD_DEFAULT, "CountAllocations"));
    return kCount();
  }

 private:
  Value init_;
  std::string farewell_;
  std::thread::id thread_ = std::this_thread::get_id();
  int64_t count_ = 0;
  std::vector<Value> kept_;
  std::array<uint8_t, 1000> scratch_{};
};
// NOLINTEND(readability-convert-member-functions-to-static)

DAGLANE_ACTOR(Probe, Echo, Init, Add, Count, Tick, Number, DivMod, Scale, Label, Gate, Print,
              Positive, ThrowInt, ThrowLong, Crash, Exit, Fill, FillAndKeep, Keep, Kept, Sum, Zero,
              Transpose, Scratch, Pid, OnOwnThread, SpawnChild, Surroundings, Allocations,
              Dereference, Recurse, FreeTwice, Move, Reverse);

// For the features of serving graphs.
class Server {
 public:
  // Each item is the batch's size and twice its number.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): an actor's methods are members.
  std::vector<Value> Double(const std::vector<int64_t>& numbers) {
    std::vector<Value> items;
    items.reserve(numbers.size());
    for (const int64_t number : numbers)
      items.push_back(number < 0 ? FailedItem("negative")
                                 : Value::List({numbers.size(), 2 * number}));
    return items;
  }

  // The sum of the request's numbers so far, and whether that has reached the limit.
  std::tuple<int64_t, bool> Total(Context& context, int64_t number, int64_t limit) {
    auto& tally = context.request().State<Tally>();
    tally.presence = presence_;
    tally.sum += number;
    return {tally.sum, tally.sum >= limit};
  }
  int64_t OpenRequests() const { return presence_.use_count() - 1; }

  // It answers once Release is called.
  void Hold(Context& context) {
    const std::scoped_lock lock(mutex_);
    held_.push_back(context.Defer());
  }
  int64_t Release(int64_t count) {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(held_) != count) return 0;
    // The last one is dropped.
    for (int64_t i = 0; i + 1 < count; ++i) held_[i].Set(count);
    held_.clear();
    return count;
  }

 private:
  struct Tally {
    int64_t sum = 0;
    std::shared_ptr<int> presence;
  };

  const std::shared_ptr<int> presence_ = std::make_shared<int>();
  std::mutex mutex_;
  std::vector<Promise> held_;
};

DAGLANE_ACTOR(Server, Double, Total, OpenRequests, Hold, Release);

}  // namespace daglane::testing

DAGLANE_ACTOR(daglane::testing::Mixer, One, Two);
