// Daglane's side of the benchmark: the public C++ API, with default settings.
#include <daglane/client.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <deque>
#include <filesystem>
#include <fstream>

#include "tools/bench/measure.h"

namespace daglane::bench {
namespace {

Graph Chain(int length, std::string_view method = "Echo", Lifetime lifetime = Lifetime::kOwned) {
  GraphBuilder builder("chain");
  Symbol value = builder.Input("x");
  for (int i = 0; i < length; ++i)
    value = builder.Actor("stage" + std::to_string(i), {.cpp = StageCode()}).Bind(method, value);
  builder.Output(value);
  return Client::Start().Compile(builder, lifetime);
}

Figures RoundTrips(const Graph& graph, Clock::duration silence = {}) {
  return Time(
      [&](uint64_t number) {
        const std::string_view payload(reinterpret_cast<const char*>(&number), sizeof number);
        Check(graph.Execute(Value::Bytes(payload)).Get().AsBytes() == payload);
      },
      silence);
}

// One execution each millisecond. The client sleeps between them, as a control loop would.
Figures ControlLoop(std::optional<double> spin_seconds) {
  GraphBuilder builder;
  const GraphActor actor =
      builder.Actor("stage", {.cpp = StageCode(), .spin_seconds = spin_seconds});
  builder.Output(actor.Bind("Echo", builder.Input("x")));
  const Graph graph = Client::Start().Compile(builder);
  std::vector<double> samples;
  Clock::time_point tick = Clock::now();
  for (int64_t number = -200; number < 2000; ++number) {
    std::this_thread::sleep_until(tick += std::chrono::milliseconds(1));
    const Clock::time_point start = Clock::now();
    Check(graph.Execute(number).Get().AsInt() == number);
    if (number >= 0) samples.push_back(MicrosecondsSince(start));
  }
  return Summarise(std::move(samples));
}

// Two workers would differ by more than the counters cost, and so would two moments. So graphs with
// and without them take turns on one actor, in batches.
Figures CostOfCounters() {
  const Client client = Client::Start();
  const ActorHandle actor = client.CreateActor("", {.cpp = StageCode()});
  auto time_batch = [&](bool counters) {
    GraphBuilder builder;
    builder.Output(builder.Use(actor).Bind("Echo", builder.Input("x")));
    builder.SetOptions({.counters = counters});
    const Graph graph = client.Compile(builder);
    std::vector<double> samples;
    for (int batch = 0; batch < 20; ++batch) {
      const Clock::time_point start = Clock::now();
      for (int64_t number = 0; number < 1000; ++number)
        Check(graph.Execute(number).Get().AsInt() == number);
      samples.push_back(MicrosecondsSince(start));
    }
    return Summarise(samples)["p50"];
  };
  std::vector<double> ratios(100);
  for (double& ratio : ratios) {
    const double without = time_batch(false);
    ratio = time_batch(true) / without;
  }
  return {{"more", 100 * (Summarise(ratios)["p50"] - 1)}};
}

// The actor reads the tensor's last element, which the client has just written.
Figures HandOver() {
  const Graph graph = Chain(1, "Last");
  return Time([&](int64_t number) {
    Tensor tensor = graph.BorrowInput(DType::kInt64, {8 << 20});
    tensor.mutable_data<int64_t>().back() = number;
    Check(graph.Execute(std::move(tensor)).Get().AsInt() == number);
  });
}

Figures EchoMiB() {
  const Graph graph = Chain(1);
  Tensor tensor = Tensor::Of(std::vector<int64_t>(1 << 17), {1 << 17});
  return Time([&](int64_t number) {
    tensor.mutable_data<int64_t>().back() = number;
    Check(graph.Execute(tensor).Get().AsTensor().data<int64_t>().back() == number);
  });
}

// The input is borrowed, so that little but the ops is timed.
Figures Elementwise(Fusion fusion) {
  constexpr int64_t kElements = 16 << 20;
  GraphBuilder builder;
  Symbol value = builder.Input("x", {DType::kFloat32, {{kElements}}});
  for (int round = 0; round < 2; ++round)
    value =
        builder.Op("relu", builder.Op("sub", builder.Op("add", builder.Op("mul", value, 2), 3), 1));
  builder.Output(value);
  builder.SetOptions({.max_inflight = 1, .fusion = fusion});
  const Graph graph = Client::Start().Compile(builder);
  return Time([&](uint64_t number) {
    Tensor tensor = graph.BorrowInput(DType::kFloat32, {kElements});
    const auto last = static_cast<float>(number);
    tensor.mutable_data<float>().back() = last;
    Check(graph.Execute(std::move(tensor)).Get().AsTensor().data<float>().back() == (4 * last) + 6);
  });
}

// Each sample is the time of one execution, averaged over a batch that keeps 8 in flight.
Figures Pipelined(std::string_view method, int64_t expected) {
  constexpr int kBatch = 64;
  const Graph graph = Chain(4, method);
  std::deque<Ref> inflight;
  Figures figures = Time([&](uint64_t) {
    for (int i = 0; i < kBatch; ++i) {
      while (inflight.size() < 8) inflight.push_back(graph.Execute(1));
      Check(inflight.front().Get().AsInt() == expected);
      inflight.pop_front();
    }
  });
  for (auto& [name, figure] : figures) figure /= kBatch;
  return figures;
}

std::vector<int> Descendants(int pid) {
  std::vector<int> found;
  for (const auto& thread :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/task")) {
    std::ifstream children(thread.path() / "children");
    for (int child = 0; children >> child;) {
      found.push_back(child);
      std::ranges::copy(Descendants(child), std::back_inserter(found));
    }
  }
  return found;
}

double CpuSeconds(const std::vector<int>& pids) {
  double total = 0;
  for (const int pid : pids) {
    clockid_t clock{};
    timespec used{};
    Check(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0);
    total += static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
  }
  return total;
}

// The client, the daemon and eight workers together, from the moment of the last result.
Figures Idle() {
  const Graph graph = Chain(8);
  std::vector<int> pids = Descendants(getpid());
  pids.push_back(getpid());
  Check(pids.size() == 10 && graph.Execute(1).Get().AsInt() == 1);
  const double before = CpuSeconds(pids);
  std::this_thread::sleep_for(std::chrono::seconds(2));
  return {{"p50", (CpuSeconds(pids) - before) / 2 * 100}};
}

// From killing a frozen worker, or its daemon, to the client's exception.
Figures Death(bool of_daemon) {
  std::vector<double> samples;
  for (int i = 0; i < 5; ++i) {
    const Graph graph = Chain(1, "Echo");
    const std::vector<int> pids = Descendants(getpid());
    Check(pids.size() == 2 && kill(pids[1], SIGSTOP) == 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const Ref ref = graph.Execute(1);
    const Clock::time_point start = Clock::now();
    kill(pids[of_daemon ? 0 : 1], SIGKILL);
    try {
      ref.Get();
      Check(false);
    } catch (const Error&) {
      samples.push_back(MicrosecondsSince(start));
    }
  }
  return Summarise(samples);
}

}  // namespace
}  // namespace daglane::bench

int main(int argc, char** argv) {
  using namespace daglane::bench;  // NOLINT(google-build-using-namespace)
  return Main(
      argc, argv,
      {{"echo", [] { return RoundTrips(Chain(1)); }},
       {"echo_after_silence", [] { return RoundTrips(Chain(1), kSilence); }},
       {"control_loop", [] { return ControlLoop(std::nullopt); }},
       {"control_loop_spinning", [] { return ControlLoop(0.002); }},
       {"counters", CostOfCounters},
       {"echo_1mib", EchoMiB},
       {"chain4", [] { return RoundTrips(Chain(4)); }},
       {"chain4_pipelined", [] { return Pipelined("Echo", 1); }},
       {"compute",
        [] {
          return Pipelined("Compute", static_cast<int64_t>(Compute(Compute(Compute(Compute(1))))));
        }},
       {"fused", [] { return Elementwise(daglane::Fusion::kAggressive); }},
       {"unfused", [] { return Elementwise(daglane::Fusion::kOff); }},
       {"hand_over", HandOver},
       {"published", [] { return RoundTrips(Chain(1, "Echo", daglane::Lifetime::kDetached)); }},
       {"idle", Idle},
       {"worker_death", [] { return Death(false); }},
       {"daemon_death", [] { return Death(true); }}});
}
