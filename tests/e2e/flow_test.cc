// Kept values, back-pressure, threads, and the calls for real-time loops.
#include <poll.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/e2e/harness.h"

namespace daglane::testing {
namespace {

constexpr int64_t kLarge = 200'000;

TEST_CASE(
    "values that the client or an actor keeps stay valid and block nothing, even after teardown") {
  const ActorHandle keeper = SharedClient().CreateActor("", Probe());
  GraphBuilder builder;
  builder.SetOptions({.max_inflight = 1});
  const Symbol made =
      builder.Actor("maker", Probe()).Bind("FillAndKeep", kLarge, builder.Input("element"));
  builder.Output(made);
  builder.Output(builder.Use(keeper).Bind("Keep", made));
  const Graph graph = SharedClient().Compile(builder);
  std::vector<Value> kept(40);
  for (int i = 0; i < 40; ++i) kept[i] = graph.Execute(i).Get()[0];
  graph.Teardown();
  const Value kept_by_actor = keeper.Call("Kept").Get();
  for (int i = 0; i < 40; ++i) {
    REQUIRE(IsFilled(kept[i], kLarge, i));
    REQUIRE(IsFilled(kept_by_actor[i], kLarge, i));
  }
}

TEST_CASE("a sole reader writes in place, and no other reader sees a change") {
  GraphBuilder builder;
  const GraphActor first = builder.Actor("first", Probe());
  const GraphActor second = builder.Actor("second", Probe());
  const Symbol shared = builder.Input("shared");
  const Symbol constant = builder.Constant("c", Filled(kLarge, 1));
  builder.Output(first.Bind("Zero", builder.Input("sole")));
  const Symbol zeroed = first.Bind("Zero", shared);
  builder.Output(first.Bind("Sum", shared, zeroed));
  builder.Output(second.Bind("Sum", shared, zeroed));
  builder.Output(first.Bind("Sum", constant, first.Bind("Zero", constant)));
  const Graph graph = SharedClient().Compile(builder);
  for (int i = 0; i < 3; ++i) {
    CHECK(Show(graph.Execute(Filled(kLarge, 1), Filled(kLarge, 1)).Get()) ==
          Show(Value::List({true, kLarge, kLarge, kLarge})));
  }
}

TEST_CASE("Execute has read its inputs when it returns") {
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph graph = SharedClient().Compile(OneCall("Gate"), lifetime);
    const Gate gate;
    graph.Execute(gate.path());
    std::vector<uint8_t> memory(1'000'000, 1);
    const Ref ref = graph.Execute(Tensor::View(memory.data(), DType::kUInt8, {1'000'000}));
    std::ranges::fill(memory, 2);
    gate.Open();
    CHECK(IsFilled(ref.Get(), 1'000'000, 1));
    graph.Teardown();
  }
}

TEST_CASE("a published graph lends its inputs, with or without a deadline") {
  const Graph graph = SharedClient().Compile(OneCall("Echo"), Lifetime::kDetached);
  for (uint8_t number = 0; number < 8; ++number) {
    Tensor frame = graph.BorrowInput(DType::kUInt8, {1'000'000});
    const std::span<uint8_t> pixels = frame.mutable_data<uint8_t>();
    CHECK(IsInChannel(pixels.data()));
    std::ranges::fill(pixels, number);
    const Ref ref = number % 2 == 0
                        ? graph.Execute(std::move(frame))
                        : graph.WithDeadline(std::chrono::hours(1)).Execute(std::move(frame));
    CHECK(IsFilled(ref.Get(), 1'000'000, number));
  }
  graph.Teardown();
}

TEST_CASE("under client order, a call waits for an earlier execution") {
  const ActorHandle counter = SharedClient().CreateActor("", Probe());
  GraphBuilder builder;
  builder.SetOptions({.order = Order::kClient});
  const Gate gate;
  builder.Output(
      builder.Use(counter).Bind("Count", builder.Actor("slow", Probe()).Bind("Gate", gate.path())));
  const Graph graph = SharedClient().Compile(builder);
  const Ref step = graph.Execute();
  const Ref call = counter.Call("Count", 0);
  CHECK_FALSE(call.WaitFor(std::chrono::milliseconds(100)));
  gate.Open();
  CHECK(step.Get().AsInt() == 1);
  CHECK(call.Get().AsInt() == 2);
}

TEST_CASE("a result that views an actor's memory is safe while its channel is full") {
  const ActorHandle source = SharedClient().CreateActor("", Probe());
  GraphBuilder builder;
  // Slots this large make the channels between actors shallower than the number in flight.
  builder.SetOptions({.max_inflight = 12, .slot_bytes = 90 << 20});
  const GraphActor sink = builder.Actor("sink", Probe());
  const Gate gate;
  const GraphActor maker = builder.Use(source);
  const Symbol held = sink.Bind("Gate", gate.path());
  builder.Output(sink.Bind("Sum", maker.Bind("Scratch", maker.Bind("Tick")), held));
  const Graph graph = SharedClient().Compile(builder);
  std::vector<Ref> refs(12);
  for (Ref& ref : refs) ref = graph.Execute();
  // Graphs and calls take turns, so after as many calls the graph has gone as far as it can.
  for (int i = 0; i < 13; ++i) source.Call("Scratch", 200).Get();
  gate.Open();
  for (int i = 0; i < 12; ++i) CHECK(refs[i].Get().AsInt() == 1000L * (i + 1));
}

TEST_CASE("submitting past the limit waits, or is refused if the caller asks") {
  const Graph graph = SharedClient().Compile(OneCall("Gate", 1, {.max_inflight = 3}));
  const Gate gate;
  const Ref first = graph.Execute(gate.path());
  CHECK(graph.TryExecute(1));
  CHECK(graph.TryExecute(2));
  Tensor offered = Filled(kLarge, 1);
  const Ref refused = graph.TryExecute(std::move(offered));
  CHECK_FALSE(refused);
  CHECK(IsFilled(offered, kLarge, 1));  // NOLINT(bugprone-use-after-move)

  auto waiting = std::async(std::launch::async, [&] { return graph.Execute(3); });
  CHECK_FALSE(first.WaitFor(std::chrono::milliseconds(20)));
  CHECK(waiting.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  gate.Open();
  CHECK(waiting.get().Get().AsInt() == 3);
  CHECK(first.Get().AsString() == gate.path());
}

TEST_CASE("results can be fetched in any order, more than once, or dropped") {
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph graph = SharedClient().Compile(OneCall("Count"), lifetime);
    std::vector<Ref> refs;
    for (int i = 0; i < 300; ++i) {
      refs.push_back(graph.Execute(0));
      graph.Execute(0);
    }
    for (int i = 299; i >= 0; --i)
      REQUIRE(refs[i].Get().AsInt() + refs[i].Get().AsInt() == 2 * ((2 * i) + 1));
    graph.Teardown();
  }
}

TEST_CASE("one output can be fetched while another is still being made") {
  GraphBuilder builder;
  const Symbol x = builder.Input("x");
  builder.Output(builder.Actor("slow", Probe()).Bind("Gate", x));
  builder.Output(builder.Actor("quick", Probe()).Bind("Count", x));
  const Graph graph = SharedClient().Compile(builder);
  const Gate gate;
  const Ref first = graph.Execute(gate.path());
  CHECK(graph.Execute(0).Get("Count").AsInt() == 2);
  CHECK_FALSE(first.Ready());
  gate.Open();
  CHECK(first.Get().size() == 2);
}

TEST_CASE(
    "too many unfetched bytes fail a submission instead of hanging, until some are fetched or "
    "dropped") {
  const Graph graph = SharedClient().Compile(
      OneCall("Fill", 2, {.max_inflight = 2, .max_unfetched_bytes = 5 * kLarge}));
  for (int i = 0; i < 50; ++i) graph.Execute(kLarge, 0);
  std::vector<Ref> refs;
  const ErrorInfo error = Failure([&] {
    for (int i = 0; i < 50; ++i) refs.push_back(graph.Execute(kLarge, i));
  });
  CHECK(error.code == ErrorCode::kCapacity);
  CHECK_THAT(error.message, ContainsSubstring("raise max_unfetched_bytes"));
  REQUIRE(refs.size() >= 5);
  REQUIRE(refs.size() <= 7);
  CHECK(IsFilled(refs[0].Get(), kLarge, 0));
  refs.resize(3);
  CHECK(IsFilled(graph.Execute(kLarge, 9).Get(), kLarge, 9));
}

TEST_CASE("threads and clients that share a graph each get their own results") {
  const Graph attached = SharedClient().Compile(OneCall("Add", 2, {.max_inflight = 3}));
  const Graph published =
      SharedClient().Compile(OneCall("Add", 2, {.max_inflight = 3}), Lifetime::kDetached);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads(8);
    for (int who = 0; who < 8; ++who) {
      const Graph graph =
          who < 5 ? attached : Client::Connect(SharedClient().address()).FindGraph("g");
      threads[who] = std::jthread([graph, who, &wrong] {
        for (int i = 0; i < (who < 5 ? 5000 : 300); ++i) {
          const Ref first = graph.Execute(who * 100'000, i);
          const Ref second = graph.Execute(who * 100'000, -i);
          wrong += second.Get().AsInt() != (who * 100'000) - i ||
                   first.Get().AsInt() != (who * 100'000) + i;
        }
      });
    }
  }
  CHECK(wrong == 0);
  published.Teardown();
}

TEST_CASE("ReadyFd wakes a caller's own poll, and is quiet when there is nothing to collect") {
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph graph = SharedClient().Compile(OneCall("Gate"), lifetime);
    auto readable = [&](int milliseconds) {
      pollfd watched{.fd = graph.ReadyFd(), .events = POLLIN};
      return poll(&watched, 1, milliseconds) == 1;
    };
    for (int i = 0; i < 500; ++i) {
      const Ref ref = graph.Execute(i);
      do {
        REQUIRE(readable(30'000));
      } while (!ref.Ready());
      REQUIRE(ref.Get().AsInt() == i);
    }
    const Gate gate;
    const Ref held = graph.Execute(gate.path());
    gate.AwaitVisitor();
    CHECK_FALSE(readable(0));
    graph.Teardown();
    CHECK(readable(0));
    CHECK(held.Ready());
    CHECK_FALSE(readable(0));
  }
}

}  // namespace
}  // namespace daglane::testing
