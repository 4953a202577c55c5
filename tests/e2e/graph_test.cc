// What graphs and actors can do.
#include <sched.h>

#include <fstream>

#include "tests/e2e/harness.h"

namespace daglane::testing {
namespace {

TEST_CASE(
    "every kind of value comes back equal: through channels, through the daemon, and from a call") {
  const Graph attached = SharedClient().Compile(OneCall("Echo"));
  const Graph published = SharedClient().Compile(OneCall("Echo"), Lifetime::kDetached);
  const ActorHandle actor = SharedClient().CreateActor("", Probe());
  Random random(6);
  for (int i = 0; i < 300; ++i) {
    const Value value = i == 0   ? Nested(60, Value::Kind::kMap)
                        : i == 1 ? Value::List({Filled(5'000'001, 1), std::string(3'000'000, 'x')})
                                 : RandomValue(random);
    REQUIRE(Show(attached.Execute(value).Get()) == Show(value));
    REQUIRE(Show(published.Execute(value).Get()) == Show(value));
    REQUIRE(Show(actor.Call("Echo", value).Get()) == Show(value));
  }
  CHECK(Show(attached.Execute(Nested(64)).Get()) == Show(Nested(64)));
  CHECK(Show(published.Execute(Nested(64)).Get()) == Show(Nested(64)));
  published.Teardown();
}

TEST_CASE("a graph has several inputs and outputs, keywords, constants and several returns") {
  GraphBuilder builder;
  const GraphActor first = builder.Actor("first", Probe());
  const GraphActor second = builder.Actor("second", Probe(Value::Map({{"k", 2.5}})));
  const Symbol a = builder.Input("a");
  const Symbol parts =
      first.Bind("DivMod", {.name = "parts", .num_returns = 2}, a, builder.Input("b"));
  builder.Output(parts[1]);
  builder.Output(second.Bind("Scale", {.kwargs = {{"offset", a}, {"gain", 0.5}}}, parts[0]));
  builder.Output(second.Bind("Label", "n", Value::List({1, 2})));
  builder.Output(second.Bind("Init"));
  const Graph graph = SharedClient().Compile(builder);

  CHECK(Show(Value::List(graph.outputs())) ==
        Show(Value::List({"parts.1", "Scale", "Label", "Init"})));
  const Value expected =
      Value::List({2, 18.5, Value::List({"n1", "n2"}), Value::Map({{"k", 2.5}})});
  CHECK(Show(graph.Execute(17, 5).Get()) == Show(expected));
  const Ref named = graph.ExecuteNamed({{"b", 5}, {"a", 17}});
  CHECK(named.Get("Scale").AsFloat() == 18.5);
  CHECK(named.Get(0).AsInt() == 2);
  CHECK_THROWS_WITH(named.Get("scale"), "the graph has no output 'scale'. Did you mean 'Scale'?");
  CHECK_THROWS_WITH(graph.Execute(1), "the graph takes 2 inputs, not 1.");
  CHECK_THROWS_WITH(graph.ExecuteNamed({{"a", 1}}), "the input 'b' of the graph is missing.");
}

TEST_CASE("a graph with no inputs runs once for each execution, on the constructor's thread") {
  const Graph graph = SharedClient().Compile(OneCall("Tick", 0));
  for (int i = 1; i <= 20; ++i) CHECK(graph.Execute().Get().AsInt() == i);
  CHECK(SharedClient().Compile(OneCall("OnOwnThread", 0)).Execute().Get().AsBool());
  const Graph numbered = SharedClient().Compile(OneCall("Number", 0));
  numbered.Execute();
  CHECK(numbered.Execute().Get().AsInt() == 1);
}

TEST_CASE("an input of the wrong type or shape is refused, and lists become tensors") {
  GraphBuilder builder;
  builder.Output(builder.Actor("glue").Op(
      "relu", builder.Input("x", {.dtype = DType::kFloat32, .shape = {{-1, 2}}})));
  const Graph graph = SharedClient().Compile(builder);
  const ErrorInfo wrong = Failure([&] { graph.Execute(Tensor::Of(std::array{1.0, 2.0}, {1, 2})); });
  CHECK(wrong.code == ErrorCode::kInvalidArgument);
  CHECK(wrong.message ==
        "the input 'x' must be a tensor float32[-1, 2], but it is a tensor float64[1, 2].");
  CHECK_THROWS_WITH(graph.Execute(Tensor::Of({1.0F, 2.0F})),
                    ContainsSubstring("but it is a tensor float32[2]"));
  CHECK_THROWS_WITH(graph.Execute("text"), ContainsSubstring("but it is a string"));
  CHECK(Show(graph.Execute(Value::List({Value::List({-1, 2})})).Get()) ==
        Show(Tensor::Of(std::array{0.0F, 2.0F}, {1, 2})));
}

TEST_CASE("a strided result reaches readers on the same actor and on others") {
  GraphBuilder builder;
  const GraphActor probe = builder.Actor("probe", Probe());
  const Symbol turned = probe.Bind("Transpose", builder.Input("x"));
  builder.Output(probe.Op("relu", turned));
  builder.Output(turned);
  const Tensor expected = Tensor::Of(std::array{1, 4, 2, 5, 3, 6}, {3, 2});
  CHECK(Show(SharedClient()
                 .Compile(builder)
                 .Execute(Tensor::Of(std::array{1, 2, 3, 4, 5, 6}, {2, 3}))
                 .Get()) == Show(Value::List({expected, expected})));
}

TEST_CASE("a hint's broken promise fails that execution alone") {
  GraphBuilder builder;
  const Symbol x =
      builder.Input("x").WithTensorTransport(Transport::kAuto, {.direct_return = true});
  builder.Output(builder.Actor("probe", Probe())
                     .Bind("Echo", x)
                     .WithTensorTransport(Transport::kShm, {.static_shape = true}));
  const Graph graph = SharedClient().Compile(builder);
  CHECK(IsFilled(graph.Execute(Filled(3, 1)).Get(), 3, 1));
  CHECK_THAT(Failure(graph.Execute(5)).message,
             ContainsSubstring("the input 'x' failed: direct_return promises one bare tensor"));
  const ErrorInfo changed = Failure(graph.Execute(Filled(4, 1)));
  CHECK(changed.task == "Echo");
  CHECK_THAT(
      changed.message,
      ContainsSubstring("static_shape promises uint8[3] each time, but the value holds uint8[4]"));
  CHECK(IsFilled(graph.Execute(Filled(3, 2)).Get(), 3, 2));
}

TEST_CASE("one actor serves two graphs and ordinary calls, and outlives the graphs") {
  const ActorHandle actor = SharedClient().CreateActor("counter", Probe());
  auto compile = [&] {
    GraphBuilder builder;
    builder.Output(builder.Use(actor).Bind("Tick"));
    return SharedClient().Compile(builder);
  };
  const Graph first = compile();
  const Graph second = compile();
  std::vector<Ref> refs;
  for (int i = 0; i < 100; ++i)
    refs.insert(refs.end(), {first.Execute(), second.Execute(), actor.Call("Tick")});
  std::vector<int64_t> counts(refs.size());
  std::ranges::transform(refs, counts.begin(), [](const Ref& ref) { return ref.Get().AsInt(); });
  for (size_t i = 3; i < counts.size(); ++i) REQUIRE(counts[i] > counts[i - 3]);
  std::ranges::sort(counts);
  CHECK(std::ranges::equal(counts, std::views::iota(1, 301)));

  first.Teardown();
  CHECK(second.Execute().Get().AsInt() == 301);
  const ActorHandle found = SharedClient().FindActor("counter");
  CHECK(found.Call("Tick").Get().AsInt() == 302);
  second.Teardown(/*kill_actors=*/true);
  CHECK(Failure(found.Call("Tick")).code == ErrorCode::kActorDied);
}

TEST_CASE("a graph that waits for its input does not hold up another on the same actor") {
  const ActorHandle shared = SharedClient().CreateActor("", Probe());
  GraphBuilder slow;
  const GraphActor user = slow.Use(shared);
  slow.Output(user.Bind(
      "Echo", slow.Actor("gate", Probe()).Bind("Gate", user.Bind("Echo", slow.Input("x")))));
  const Graph graph = SharedClient().Compile(slow);
  const Gate gate;
  const Ref held = graph.Execute(gate.path());
  gate.AwaitVisitor();
  GraphBuilder quick;
  quick.Output(quick.Use(shared).Bind("Add", quick.Input("x"), 1));
  CHECK(SharedClient().Compile(quick).Execute(1).Get().AsInt() == 2);
  gate.Open();
  CHECK(held.Get().AsString() == gate.path());
}

TEST_CASE("ordinary calls take keywords, and a bad one fails alone") {
  const ActorHandle actor = SharedClient().CreateActor("", Probe());
  const Ref missing = actor.Call("Ecko", 1);
  const Ref not_text = actor.Call("Echo", "\xff");
  const Ref good = actor.Call("Scale", {{"gain", 3}}, 2);
  CHECK_THAT(Failure(missing).message,
             ContainsSubstring("lists no method 'Ecko'. Did you mean 'Echo'?"));
  // As in a graph's channel, a string is any bytes. Only gRPC needs it to be UTF-8.
  CHECK(not_text.Get().AsString() == "\xff");
  CHECK(good.Get().AsFloat() == 6);
  CHECK_THAT(Failure(actor.Call("Add", 1)).message,
             ContainsSubstring("Probe::Add takes 2 arguments, not 1."));
  CHECK_THAT(Failure(actor.Call("Add", 1, "2")).message,
             ContainsSubstring("args[1]: expected an integer, but the value is a string"));
  CHECK(actor.Call("Number").Get().AsInt() == -1);
  CHECK(Failure([] { SharedClient().FindActor("nobody"); }).code == ErrorCode::kNotFound);
  CHECK(Failure([&] { SharedClient().CreateActor(actor.name(), Probe()); }).code ==
        ErrorCode::kAlreadyExists);
}

TEST_CASE("an actor gets its environment, folder and CPUs") {
  ActorOptions options = Probe();
  options.env_vars = {{"GREETING", "hello"}};
  options.working_dir = "/usr";
  options.cpu_ids = {sched_getcpu()};
  CHECK(Show(SharedClient().CreateActor("", options).Call("Surroundings", "GREETING").Get()) ==
        Show(Value::Map({{"variable", "hello"}, {"folder", "/usr"}, {"cpus", 1}})));
  options.cpu_ids.push_back(1000);
  CHECK_THROWS_WITH(SharedClient().CreateActor("", options), ContainsSubstring("has no CPU 1000"));
}

TEST_CASE("constructors run side by side") {
  const Gate first;
  const Gate second;
  GraphBuilder builder;
  builder.Actor("a", Probe(Value::Map({{"touch", first.path()}, {"gate", second.path()}})));
  builder.Output(
      builder.Actor("b", Probe(Value::Map({{"touch", second.path()}, {"gate", first.path()}})))
          .Bind("Tick"));
  CHECK(SharedClient().Compile(builder).Execute().Get().AsInt() == 1);
}

TEST_CASE("what is published or detached outlives its client, and others can use it") {
  {
    const Client maker = Client::Connect(SharedClient().address());
    maker.Compile(OneCall("Count"), Lifetime::kDetached).Execute(0).Get();
    maker.CreateActor("lasting", Probe(7), Lifetime::kDetached);
    CHECK(Failure([&] { maker.Compile(OneCall("Count"), Lifetime::kDetached); }).code ==
          ErrorCode::kAlreadyExists);
  }
  const Graph graph = SharedClient().FindGraph("g");
  CHECK(graph.Execute(0).Get().AsInt() == 2);
  CHECK(SharedClient().FindActor("lasting").Call("Init").Get().AsInt() == 7);
  SharedClient().FindActor("lasting").Kill();
  graph.Teardown();
  CHECK(Failure([] { SharedClient().FindGraph("g"); }).code == ErrorCode::kNotFound);
}

TEST_CASE("a handle never reaches a later graph or actor of the same name") {
  const Graph old_graph = SharedClient().Compile(OneCall("Echo"), Lifetime::kDetached);
  const ActorHandle old_actor = SharedClient().CreateActor("reused", Probe());
  SharedClient().FindGraph("g").Teardown();
  // From another client, so that only the daemon knows.
  Client::Connect(SharedClient().address()).FindActor("reused").Kill();
  const Graph graph = SharedClient().Compile(OneCall("Count"), Lifetime::kDetached);
  const ActorHandle actor = SharedClient().CreateActor("reused", Probe());

  CHECK(Failure(old_graph.Execute(0)).code == ErrorCode::kGraphClosed);
  CHECK(Failure(old_actor.Call("Tick")).code == ErrorCode::kActorDied);
  old_graph.Teardown();
  old_actor.Kill();
  CHECK(graph.Execute(0).Get().AsInt() == 1);
  CHECK(actor.Call("Tick").Get().AsInt() == 1);
  SharedClient().FindActor("reused").Kill();
  CHECK(Failure([&] { actor.Call("Tick"); }).code == ErrorCode::kActorDied);
  graph.Teardown();
}

TEST_CASE("a handle follows its name to the version that replaces its graph") {
  const Graph graph = SharedClient().Replace(OneCall("Echo"));
  CHECK(graph.Execute(7).Get().AsInt() == 7);
  SharedClient().Replace(OneCall("Count"));
  CHECK(graph.Execute(7).Get().AsInt() == 1);
  CHECK_THAT(Failure([] { SharedClient().Replace(OneCall("Missing")); }).message,
             ContainsSubstring("Missing"));
  CHECK(graph.Execute(7).Get().AsInt() == 2);
  graph.Teardown();
}

TEST_CASE("a loaded graph can be added to, and its errors name the file") {
  const std::string path = ScratchPath() + ".yaml";
  std::ofstream(path) << "actors: [{name: a}]\ninputs: [{name: x}]\n"
                         "tasks: [{name: y, actor: a, op: relu, args: [z]}]\noutputs: [y]\n";
  GraphBuilder builder = LoadGraph(path);
  const ErrorInfo error = Failure([&] { SharedClient().Compile(builder); });
  CHECK(error.code == ErrorCode::kInvalidGraph);
  CHECK_THAT(error.message,
             ContainsSubstring(path + ":3:46: there is no input, constant or task called 'z'."));
  builder.Constant("z", 4);
  CHECK(SharedClient().Compile(builder).Execute(0).Get().AsInt() == 4);
  CHECK_THROWS_WITH(builder.Output(GraphBuilder().Input("w")),
                    "'w' belongs to another GraphBuilder");
}

TEST_CASE("a value may exceed 2 GiB, through channels and through the daemon") {
  constexpr int64_t kSize = (int64_t{2} << 30) + 100;
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph graph = SharedClient().Compile(OneCall("Fill", 2), lifetime);
    CHECK(IsFilled(graph.Execute(kSize, 3).Get(), kSize, 3));
    graph.Teardown();
  }
}

}  // namespace
}  // namespace daglane::testing
