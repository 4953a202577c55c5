// What crosses one edge between actors that have GPUs.
#include <fstream>

#include "tests/gpu/harness.h"

namespace daglane::testing {
namespace {

constexpr int64_t kSize = 100'000;
const Value kNone;

#define EVERY_WAY GENERATE(Transport::kCudaIpc, Transport::kNccl, Transport::kShm)

// What Locate should say of a value, given where a tensor of each rank is.
std::string Places(const Value& value, const std::function<bool(size_t)>& on_gpu) {
  if (value.is_tensor()) return on_gpu(value.AsTensor().rank()) ? "'gpu'" : "'cpu'";
  if (value.kind() < Value::Kind::kList) return Show(value);
  std::string text = value.kind() == Value::Kind::kList ? "[" : "{";
  for (const Value& child : Value::Children(value.raw())) text += Places(child, on_gpu) + " ";
  return text + "]";
}

bool IsEven(size_t rank) { return rank % 2 == 0; }

// How many of the tensors that the reader has collected are not what their execution made.
int CountWrong(const Couple& couple, int count) {
  const Value kept = couple.reader.Call("Kept").Get();
  REQUIRE(std::cmp_equal(kept.size(), count));
  int wrong = 0;
  for (int i = 0; i < count; ++i) wrong += IsFilled(kept[i], kSize, i) ? 0 : 1;
  return wrong;
}

// Neither method waits for its GPU, so only the channel keeps the two streams apart.
int CountWrongWithHolds(const Couple& couple, std::string_view fill, const Value& writer_hold,
                        const Value& reader_hold) {
  constexpr int kCount = 24;
  const Graph graph = couple.Compile(fill, "Collect", {.max_inflight = 2, .slot_bytes = kSize});
  for (int i = 0; i < kCount; ++i) graph.Execute(kSize, writer_hold, reader_hold).Get();
  return CountWrong(couple, kCount);
}

TEST_CASE("values that mix both kinds of tensor arrive equal, on the device that the hint names") {
  const Transport transport = EVERY_WAY;
  const Couple couple(transport);
  for (const Device device : {Device::kDefault, Device::kGpu, Device::kCpu}) {
    if (device == Device::kCpu && transport != Transport::kShm) continue;
    GraphBuilder builder;
    const Symbol x = builder.Use(couple.writer).Bind("Scatter", builder.Input("x"));
    builder.Output(
        builder.Use(couple.reader).Bind("Locate", x.WithTensorTransport(transport, {device})));
    const Graph graph = GpuClient().Compile(builder);
    auto on_gpu = [&](size_t rank) {
      return device == Device::kDefault ? IsEven(rank) : device == Device::kGpu;
    };
    Random random(1);
    for (int i = 0; i < 150; ++i) {
      const Value sent = RandomValue(random);
      const Value got = graph.Execute(sent).Get();
      REQUIRE(Show(got[0]) == Show(sent));
      REQUIRE(Show(got[1]) == Places(sent, on_gpu));
    }
  }
}

TEST_CASE("one value reaches its own GPU, another, the processor, its own actor and the client") {
  GraphBuilder builder;
  const GraphActor writer = builder.Actor("writer", OnGpu(0));
  const Symbol x = writer.Bind("Fill", builder.Input("size"), 1).WithTensorTransport();
  for (const int gpu : {0, 1, kNoGpu})
    builder.Output(builder.Actor("on" + std::to_string(gpu), OnGpu(gpu)).Bind("Locate", x));
  builder.Output(writer.Bind("Locate", x));
  builder.Output(x);
  const Graph graph = GpuClient().Compile(builder);
  std::vector<Ref> refs;
  refs.reserve(20);
  auto size = [](int i) { return 1 + (i * i * 25'000); };
  for (int i = 0; i < 20; ++i) refs.push_back(graph.Execute(size(i)));
  for (int i = 0; i < 20; ++i) {
    for (int reader = 0; reader < 4; ++reader) {
      CHECK(IsFilled(refs[i].Get(reader)[0], size(i), i));
      CHECK(refs[i].Get(reader)[1].AsString() == (reader == 2 ? "cpu" : "gpu"));
    }
    CHECK(IsFilled(refs[i].Get(4), size(i), i));
  }
}

TEST_CASE("a result that was on a GPU is an ordinary input, unless the hint asks otherwise") {
  const ActorHandle probe = GpuClient().CreateActor("", OnGpu(0));
  const Value result = probe.Call("Scatter", Tensor::Empty(DType::kUInt8, {30, 30})).Get();
  CHECK(probe.Call("Locate", result).Get()[1].AsString() == "cpu");
  for (const Device device : {Device::kDefault, Device::kGpu}) {
    GraphBuilder builder;
    const Symbol x = builder.Input("x").WithTensorTransport(Transport::kAuto, {device});
    builder.Output(builder.Use(probe).Bind("Locate", x));
    const Value place = GpuClient().Compile(builder).Execute(result).Get()[1];
    CHECK(place.AsString() == (device == Device::kGpu ? "gpu" : "cpu"));
  }
}

TEST_CASE("neither end touches a slot while the other's GPU is still at work on it") {
  const Couple couple(EVERY_WAY);
  for (const char* fill : {"Fill", "FillOwn"}) {
    CHECK(CountWrongWithHolds(couple, fill, 3, kNone) == 0);
    CHECK(CountWrongWithHolds(couple, fill, kNone, 3) == 0);
  }
}

TEST_CASE("that test fails if an end does not wait for the other's stream") {
  if (!OnStandIns()) SKIP("only a stand-in can be told to misbehave");
  // Each try has 24 chances, and needs one.
  const Couple ipc(Transport::kCudaIpc, "early_signals");
  CHECK(Eventually([&] { return CountWrongWithHolds(ipc, "Fill", 3, kNone) > 0; }));
  CHECK(Eventually([&] { return CountWrongWithHolds(ipc, "Fill", kNone, 3) > 0; }));
  CHECK(Eventually([] {
    try {
      return CountWrongWithHolds(Couple(Transport::kNccl, "no_local_waits"), "Fill", 3, kNone) > 0;
    } catch (const Error& error) {
      // The stand-in has ended a worker that used memory out of order.
      return error.code() == ErrorCode::kActorDied;
    }
  }));
}

TEST_CASE("kept tensors hold up nothing, and outlive the graph and their sender") {
  const Couple couple(EVERY_WAY);
  const Graph graph = couple.Compile("Fill", "Keep", {.max_inflight = 2});
  for (int i = 0; i < 30; ++i) graph.Execute(kSize, kNone, kNone).Get();
  graph.Teardown();
  // This returns once the writer has finished with the graph.
  couple.writer.Call("Pid").Get();
  couple.writer.Kill();
  CHECK(CountWrong(couple, 30) == 0);
}

TEST_CASE("an error crosses the edge, and the graph goes on") {
  const Couple couple(EVERY_WAY);
  const Graph graph = couple.Compile("Fill", "Fetch");
  const Ref negative = graph.Execute(-1, kNone, kNone);
  const Ref huge = graph.Execute(int64_t{1} << 42, kNone, kNone);
  CHECK(IsFilled(graph.Execute(kSize, kNone, kNone).Get(), kSize, 2));
  CHECK(Failure(negative).task == "Fill");
  CHECK(Failure(huge).actor == couple.writer.name());
  CHECK_THAT(Failure(huge).message,
             ContainsSubstring("cannot allocate 4") && ContainsSubstring("out of memory"));
}

TEST_CASE("a broken promise fails that execution alone") {
  const Transport transport = EVERY_WAY;
  const Couple couple(transport);
  GraphBuilder builder;
  const Symbol x = builder.Use(couple.writer).Bind("Scatter", builder.Input("x"));
  x.WithTensorTransport(transport, {.static_shape = true, .direct_return = true});
  builder.Output(builder.Use(couple.reader).Bind("Echo", x));
  const Graph graph = GpuClient().Compile(builder);
  const Tensor square = Tensor::Of(std::vector{1, 2, 3, 4}, {2, 2});
  CHECK(Show(graph.Execute(square).Get()) == Show(square));
  CHECK_THAT(Failure(graph.Execute(Tensor::Empty(DType::kInt32, {1, 4}))).message,
             ContainsSubstring("static_shape promises int32[2, 2]"));
  CHECK_THAT(Failure(graph.Execute(Value::List({square}))).message,
             ContainsSubstring("direct_return"));
  CHECK(Show(graph.Execute(square).Get()) == Show(square));
}

TEST_CASE("a tensor in the wrong place, or no GPU at all, is an error that says what to do") {
  GraphBuilder builder;
  const GraphActor probe = builder.Actor("probe", OnGpu(0));
  builder.Output(probe.Bind("ReadOnHost", probe.Bind("Fill", 1, kNone)));
  builder.Output(builder.Actor("plain", OnGpu(kNoGpu)).Bind("Fill", 1, kNone));
  const Graph graph = GpuClient().Compile(builder);
  const Ref ref = graph.Execute();
  CHECK_THAT(Failure([&] { ref.Get(0); }).message, ContainsSubstring("use Context::CopyToCpu"));
  CHECK_THAT(Failure([&] { ref.Get(1); }).message, ContainsSubstring("give it num_gpus"));
}

TEST_CASE("slots are mapped at compile time, once, and unmapped at teardown") {
  if (!OnStandIns()) SKIP("it looks at the stand-in's files");
  const Couple couple(Transport::kCudaIpc);
  auto mappings = [](const ActorHandle& actor) {
    std::ifstream maps("/proc/" + std::to_string(actor.Call("Pid").Get().AsInt()) + "/maps");
    std::vector<std::string> found;
    for (std::string line; std::getline(maps, line);) {
      if (line.find("standin-memory") != std::string::npos) found.push_back(line);
    }
    return found;
  };
  const Graph graph = couple.Compile("Fill", "Fetch", {.max_inflight = 3});
  const std::array before = {mappings(couple.writer), mappings(couple.reader)};
  CHECK(before[1].size() == 3);
  for (int i = 0; i < 50; ++i) graph.Execute(kSize, kNone, kNone);
  graph.Execute(kSize, kNone, kNone).Get();
  CHECK(before == std::array{mappings(couple.writer), mappings(couple.reader)});
  graph.Teardown();
  CHECK(mappings(couple.writer).empty());
  CHECK(mappings(couple.reader).empty());
}

}  // namespace
}  // namespace daglane::testing
