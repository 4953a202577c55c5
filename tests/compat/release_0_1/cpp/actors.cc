// A library of actors and reducers that uses all of <daglane/actor.h>.
#include <daglane/actor.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

namespace {

using daglane::Context;
using daglane::DType;
using daglane::Keywords;
using daglane::Tensor;
using daglane::Value;

void Touch(const std::string& path) { std::ofstream(path) << '\n'; }

// This is the actor that the manual shows.
class Scale {
 public:
  explicit Scale(const Value& init) : gain_(init["gain"].AsFloat()) {}

  Tensor Run(Context& context, const Tensor& x) const {
    Tensor y = context.BorrowOutput(x.dtype(), x.shape());
    std::ranges::transform(x.data<double>(), y.mutable_data<double>().begin(),
                           [this](double each) { return gain_ * each; });
    return y;
  }

 private:
  double gain_;
};

DAGLANE_ACTOR(Scale, Run);

// It has no constructor, and its methods take and return every type that the header lists.
struct Types {
  Value Echo(Value value) const { return value; }
  bool Not(bool value) const { return !value; }
  int64_t Add(int8_t a, uint32_t b) const { return a + static_cast<int64_t>(b); }
  float Halve(double value) const { return static_cast<float>(value / 2); }
  std::string Join(const std::string& a, std::string_view b) const { return a + std::string(b); }
  std::string_view Word() const { return "word"; }
  void Nothing() const {}

  std::vector<int> Lengths(const std::vector<std::vector<std::string>>& rows) const {
    std::vector<int> lengths(rows.size());
    std::ranges::transform(rows, lengths.begin(), [](const auto& row) { return row.size(); });
    return lengths;
  }

  std::tuple<int64_t, int64_t> Divide(int64_t a, int64_t b) const { return {a / b, a % b}; }

  Tensor Increment(Tensor x) const {
    for (double& each : x.mutable_data<double>()) ++each;
    return x;
  }

  std::tuple<int, Tensor> BorrowSecond(const Context& context) const {
    Tensor second = context.BorrowOutput(DType::kInt32, {3}, 1);
    std::ranges::fill(second.mutable_data<int32_t>(), 7);
    return {1, std::move(second)};
  }

  Tensor Column() const { return Tensor::View(kMatrix, DType::kFloat64, {2}, {2}); }

  Value Describe(const Context& context, int first, const Keywords& keywords) const {
    return Value::Map({{"execution", context.execution()},
                       {"first", first},
                       {"size", keywords.size()},
                       {"key", keywords.KeyAt(0)},
                       {"gain", keywords["gain"]},
                       {"has_other", keywords.Find("other") != nullptr}});
  }

  static constexpr double kMatrix[] = {1, 2, 3, 4};
};

DAGLANE_ACTOR(Types, Echo, Not, Add, Halve, Join, Word, Nothing, Lengths, Divide, Increment,
              BorrowSecond, Column, Describe);

// It shows its own process, and can block, throw or die. Its `init` may name a file, which its
// destructor creates if it runs on the constructor's thread.
class Process {
 public:
  explicit Process(const Value& init) : file_(init.is_null() ? "" : init.AsString()) {}
  ~Process() {
    if (!file_.empty() && IsOnFirstThread()) Touch(file_);
  }

  bool IsOnFirstThread() const { return std::this_thread::get_id() == thread_; }
  int Pid() const { return getpid(); }
  std::string Folder() const { return std::filesystem::current_path(); }
  Value Variable(const std::string& name) const {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? Value(value) : Value();
  }
  std::vector<int> Cpus() const {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    }
    return cpus;
  }

  std::vector<int> Append(int item) {
    items_.push_back(item);
    return items_;
  }

  // Creates GATE.entered, and then waits for GATE.open. An empty name returns at once.
  std::string Block(const std::string& gate) const {
    if (gate.empty()) return gate;
    Touch(gate + ".entered");
    while (!std::filesystem::exists(gate + ".open"))
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return gate;
  }

  int RequirePositive(int value) const {
    if (value <= 0) throw std::out_of_range("it is not positive");
    return value;
  }
  void ThrowInteger() const { throw 1; }
  int ExitIf(bool wanted) const {
    if (wanted) std::_Exit(3);
    return Pid();
  }

 private:
  std::string file_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::vector<int> items_;
};

DAGLANE_ACTOR(Process, IsOnFirstThread, Pid, Folder, Variable, Cpus, Append, Block, RequirePositive,
              ThrowInteger, ExitIf);

struct WithoutGpu {
  bool HasGpu(const Context& context) const { return context.has_gpu(); }

  // Says, for each call that needs a GPU or a group, whether it threw.
  std::vector<int> Refusals(const Context& context) const {
    const Tensor x = Tensor::Of({1.0F});
    const std::vector<std::function<void()>> calls = {
        [&] { context.stream(); },
        [&] { context.BorrowGpuOutput(DType::kFloat32, {1}, 0); },
        [&] { context.GpuView(&x, DType::kFloat32, {1}); },
        [&] { context.CopyToGpu(x); },
        [&] { context.CopyToCpu(x); },
        [&] { context.group(); }};
    std::vector<int> threw(calls.size());
    std::ranges::transform(calls, threw.begin(), [](const auto& call) {
      try {
        call();
        return 0;
      } catch (const daglane::Error&) {
        return 1;
      }
    });
    return threw;
  }
};

DAGLANE_ACTOR(WithoutGpu, HasGpu, Refusals);

struct Rank {
  // Calls every collective in a group of two, on the vector x * (rank + 1) of two elements.
  Value CallAll(const Context& context, Tensor x) const {
    const daglane::Group group = context.group();
    for (double& each : x.mutable_data<double>()) each *= group.rank() + 1;
    auto sized = [](int64_t size) { return Tensor::Empty(DType::kFloat64, {size}); };
    Tensor sum = sized(2), scaled = x.Clone(), gathered = sized(4), scattered = sized(1);
    Tensor least = sized(1), exchanged = sized(2), broadcast = sized(2), permuted = sized(2);
    group.AllReduceOut(sum, x);
    group.AllReduceOut(scaled, scaled, daglane::ReduceOptions{.reduce = "max", .scale = 0.5});
    group.AllGatherOut(gathered, x, -1);
    group.ReduceScatterOut(scattered, x);
    group.ReduceScatterOut(least, x, 0, {.reduce = "min"});
    group.AllToAllOut(exchanged, x, 0, 0);
    group.BroadcastOut(broadcast, x, 1);
    group.CollectivePermuteOut(permuted, x, {{0, 1}});
    return Value::Map({{"rank", group.rank()},
                       {"size", group.size()},
                       {"sum", sum},
                       {"scaled", scaled},
                       {"gathered", gathered},
                       {"scattered", scattered},
                       {"least", least},
                       {"exchanged", exchanged},
                       {"broadcast", broadcast},
                       {"permuted", permuted}});
  }

  Tensor SumIntoOutput(const Context& context, const Tensor& x) const {
    Tensor out = context.BorrowOutput(x.dtype(), x.shape());
    context.group().AllReduceOut(out, x);
    return out;
  }
};

DAGLANE_ACTOR(Rank, CallAll, SumIntoOutput);

// It overrides only the method that it must, and takes no parameters.
class Product : public daglane::Reducer {
 public:
  Value Reduce(Value left, Value right) override { return left.AsInt() * right.AsInt(); }
};

DAGLANE_REDUCER(Product, "product");

static_assert(daglane::ReducerHash("a") == 0xAF63DC4C8601EC8C);

// It gives `start` plus the sum of (rank + 1) * value, as text.
class Weighted : public daglane::Reducer {
 public:
  explicit Weighted(const Value& params) : start_(params["start"].AsInt()) {}

  Value Lift(int64_t rank, Value value) override { return (rank + 1) * value.AsInt(); }
  Value Reduce(Value left, Value right) override { return left.AsInt() + right.AsInt(); }
  Value Initial() override { return start_; }
  Value Accumulate(Value state, Value update) override { return state.AsInt() + update.AsInt(); }
  Value Finish(Value state) override { return std::to_string(state.AsInt()); }

 private:
  int64_t start_;
};

DAGLANE_REDUCER(Weighted, "weighted");

}  // namespace
