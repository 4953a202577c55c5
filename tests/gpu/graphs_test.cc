// Graphs of many NCCL edges: their order, their overlap with computation, and their end.
#include <csignal>
#include <future>

#include "tests/e2e/random_graphs.h"
#include "tests/gpu/harness.h"

namespace daglane::testing {
namespace {

constexpr int64_t kSize = 100'000;
const Value kNone;

std::vector<ActorHandle> CreateStages(int count) {
  std::vector<ActorHandle> stages;
  stages.reserve(count);
  for (int gpu = 0; gpu < count; ++gpu) stages.push_back(GpuClient().CreateActor("", OnGpu(gpu)));
  return stages;
}

// A tensor of the input's size goes through the stages in that order, and each adds 1 to it.
GraphBuilder Tour(std::span<const ActorHandle> stages, const std::vector<int>& order) {
  GraphBuilder builder("tour" + std::to_string(order[0]));
  std::vector<GraphActor> actors;
  for (const ActorHandle& stage : stages) actors.push_back(builder.Use(stage));
  Symbol x = actors[order[0]].Bind("Fill", builder.Input("size"), kNone);
  for (const int stage : std::span(order).subspan(1))
    x = actors[stage].Op("add", x.WithTensorTransport(Transport::kNccl), 1);
  builder.Output(x);
  return builder;
}

// Whether `count` executions of a tour, a few at a time, all give what they should.
bool Drive(const Graph& tour, int hops, int count, int first = 0) {
  std::vector<Ref> refs;
  refs.reserve(count);
  for (int i = 0; i < count; ++i) refs.push_back(tour.Execute(1000 + i));
  for (int i = 0; i < count; ++i) {
    if (!IsFilled(refs[i].Get(), 1000 + i, first + i + hops)) return false;
  }
  return true;
}

TEST_CASE("random graphs on GPUs give the results and errors of a sequential interpreter") {
  auto mixer = [](Random& random) {
    constexpr std::array kPlaces = {0, 0, 0, 1, 1, 2, kNoGpu};
    return OnGpu(kPlaces[random() % kPlaces.size()], "GpuMixer");
  };
  auto hint = [](Random& random, const Symbol& value) {
    constexpr std::array kDevices = {Device::kDefault, Device::kDefault, Device::kDefault,
                                     Device::kGpu, Device::kCpu};
    if (random() % 8 != 0)
      value.WithTensorTransport(Transport::kAuto, {kDevices[random() % kDevices.size()]});
  };
  const int count = OnStandIns() ? 60 : 15;
  const Tally tally = CompareRandomGraphs(GpuClient(), count, {mixer, 3, hint});
  CHECK(tally.values > 40 * count);
  CHECK(tally.errors > 4 * count);
}

TEST_CASE("one forward, one backward") {
  constexpr int kBatches = 4;
  GraphBuilder builder;
  const std::array stages = {builder.Actor("s0", OnGpu(0)), builder.Actor("s1", OnGpu(1)),
                             builder.Actor("s2", OnGpu(2))};
  std::vector<Symbol> batches;
  batches.reserve(kBatches);
  for (int i = 0; i < kBatches; ++i) batches.push_back(builder.Input("x" + std::to_string(i)));
  // Each stage warms up with one forward step for each later stage, and then alternates. In this
  // clock, a batch's backward steps fall between the forward steps of those behind it.
  for (int tick = 0; tick < 2 * (kBatches + 2); ++tick) {
    for (int batch = 0; batch < kBatches; ++batch) {
      const int step = tick - (2 * batch);
      if (step < 0 || step > 5) continue;
      batches[batch] =
          stages[std::min(step, 5 - step)].Bind("Scatter", batches[batch]).WithTensorTransport();
    }
  }
  for (const Symbol& batch : batches) builder.Output(batch);
  const Graph graph = GpuClient().Compile(builder);
  auto input = [](int i) { return Tensor::Of(std::vector<int>(40 * i, i), {i, 40}); };
  std::vector<Ref> refs(20);
  for (int i = 0; i < 20; ++i)
    refs[i] = graph.Execute(input(i), input(i + 1), input(i + 2), input(i + 3));
  for (int i = 0; i < 20; ++i) {
    for (int batch = 0; batch < kBatches; ++batch)
      CHECK(Show(refs[i].Get(batch)) == Show(input(i + batch)));
  }
}

TEST_CASE("graphs that go opposite ways round the same actors run, start and end side by side") {
  const Lifetime lifetime = GENERATE(Lifetime::kOwned, Lifetime::kDetached);
  const std::vector<ActorHandle> stages = CreateStages(3);
  const Graph prefill = GpuClient().Compile(Tour(stages, {0, 1, 2, 0}), lifetime);
  std::atomic<bool> stop = false;
  std::future<bool> background = std::async(std::launch::async, [&] {
    bool right = true;
    for (int done = 0; right && !stop; done += 20) right = Drive(prefill, 3, 20, done);
    return right;
  });
  for (int round = 0; round < 3; ++round) {
    const Graph decode = GpuClient().Compile(Tour(stages, {2, 1, 0, 2, 1}), lifetime);
    CHECK(Drive(decode, 4, 60));
    for (int i = 0; i < 8; ++i) decode.Execute(kSize);
    decode.Teardown();
  }
  stop = true;
  CHECK(background.get());
  prefill.Teardown();
}

TEST_CASE("a second feeder for actors that are in a communicator is refused") {
  const std::vector<ActorHandle> stages = CreateStages(2);
  const Graph owned = GpuClient().Compile(Tour(stages, {0, 1}));
  auto publish = [&] { return GpuClient().Compile(Tour(stages, {1, 0}), Lifetime::kDetached); };
  CHECK_THAT(Failure(publish).message,
             ContainsSubstring("Compile both from one client, or publish both"));
  CHECK(Drive(owned, 1, 3));
  owned.Teardown();
  const Graph published = publish();
  CHECK(Drive(published, 1, 3));
  published.Teardown();
}

TEST_CASE("a send that is not yet matched holds up none of the writer's later work") {
  GraphBuilder builder;
  const GraphActor writer = builder.Actor("writer", OnGpu(0));
  const GraphActor reader = builder.Actor("reader", OnGpu(1));
  builder.Output(reader.Bind("Gate", builder.Input("gate")));
  builder.Output(reader.Bind("Echo", writer.Bind("FillOwn", kSize, kNone).WithTensorTransport()));
  builder.Output(writer.Bind("FillOwn", kSize, kNone));
  const Graph graph = GpuClient().Compile(builder);
  const Gate gate;
  const std::array refs = {graph.Execute(gate.path()), graph.Execute(kNone)};
  CHECK(IsFilled(refs[1].Get(2), kSize, 1));
  gate.Open();
  for (int i = 0; i < 2; ++i) CHECK(IsFilled(refs[i].Get(1), kSize, i));
}

TEST_CASE("a receive holds up only the work that needs its value") {
  GraphBuilder builder;
  const GraphActor reader = builder.Actor("reader", OnGpu(1));
  const Symbol x = builder.Actor("writer", OnGpu(0)).Bind("Fill", kSize, builder.Input("gate"));
  builder.Output(reader.Bind("Fill", kSize, reader.Bind("Echo", kNone)));
  builder.Output(reader.Bind("Echo", x.WithTensorTransport()));
  const Graph graph = GpuClient().Compile(builder);
  const Gate gate;
  const Ref ref = graph.Execute(gate.path());
  CHECK(IsFilled(ref.Get(0), kSize, 0));
  gate.Open();
  CHECK(IsFilled(ref.Get(1), kSize, 0));
}

TEST_CASE("a writer whose sends wait for a dead reader is freed, and joins another graph") {
  std::vector<ActorHandle> stages = CreateStages(2);
  const auto pid = static_cast<int>(stages[1].Call("Pid").Get().AsInt());
  const Graph graph = GpuClient().Compile(Tour(stages, {0, 1}));
  kill(pid, SIGSTOP);
  std::array<Ref, 4> refs;
  for (Ref& ref : refs) ref = graph.Execute(kSize);
  stages[0].Call("Pid").Get();
  kill(pid, SIGKILL);
  for (const Ref& ref : refs) CHECK(Failure(ref).code == ErrorCode::kActorDied);
  stages[1] = GpuClient().CreateActor("", OnGpu(1));
  CHECK(Drive(GpuClient().Compile(Tour(stages, {0, 1, 0})), 2, 5));
}

TEST_CASE("receives in the wrong order end the graph with an error") {
  if (!OnStandIns()) SKIP("only a stand-in can be told to misbehave");
  const Couple couple(Transport::kNccl, "swapped_receives");
  GraphBuilder builder;
  const GraphActor writer = builder.Use(couple.writer);
  const GraphActor reader = builder.Use(couple.reader);
  // With two routes, warming them is one group, which the fault leaves alone.
  const Symbol one = writer.Bind("Fill", 1, kNone).WithTensorTransport();
  const Symbol many = writer.Bind("Fill", kSize, kNone).WithTensorTransport();
  builder.Output(writer.Bind("Echo", reader.Op("add", one, many).WithTensorTransport()));
  const Graph graph = GpuClient().Compile(builder);
  const ErrorInfo failure = Failure(graph.Execute());
  CHECK(failure.code == ErrorCode::kChannelFailed);
  CHECK_THAT(failure.message, ContainsSubstring("lost its communicator: NCCL failed"));
  CHECK(IsFilled(couple.reader.Call("Fill", kSize, kNone).Get(), kSize, 255));
}

}  // namespace
}  // namespace daglane::testing
