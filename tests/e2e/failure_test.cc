// Every execution ends, errors are values, and nothing outlives its owner.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>

#include "tests/e2e/harness.h"

namespace daglane::testing {
namespace {

TEST_CASE("an exception reaches the outputs that depend on it, and harms nothing else") {
  GraphBuilder builder;
  const GraphActor checker = builder.Actor("checker", Probe());
  const GraphActor counter = builder.Actor("counter", Probe());
  const Symbol x = builder.Input("x");
  builder.Output(builder.Actor("glue").Op(
      "identity", counter.Bind("Count", checker.Bind("Positive", {.name = "checked"}, x))));
  builder.Output(checker.Bind("Add", x, 10));
  const Graph graph = SharedClient().Compile(builder);

  const Ref before = graph.Execute(1);
  const Ref bad = graph.Execute(-4);
  const Ref after = graph.Execute(2);
  const ErrorInfo error = Failure(bad);
  CHECK(error.code == ErrorCode::kTaskFailed);
  CHECK(error.message == "task 'checked' on actor 'checker' (node " + error.node +
                             ") failed: std::out_of_range: -4 is not positive");
  CHECK(error.type == "std::out_of_range");
  CHECK(error.task == "checked");
  CHECK(error.actor == "checker");
  CHECK_FALSE(error.node.empty());
  CHECK_THAT(error.traceback, Catch::Matchers::Matches(
                                  R"(  daglane::testing::Probe::Positive at .*probe\.cc:\d+\n)"));
  CHECK(bad.Get(1).AsInt() == 6);
  // The counter was skipped once.
  CHECK(before.Get(0).AsInt() == 1);
  CHECK(after.Get(0).AsInt() == 2);
}

TEST_CASE("anything may be thrown, and crosses the daemon too") {
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph odd = SharedClient().Compile(OneCall("ThrowInt", 0), lifetime);
    CHECK(Failure(odd.Execute()).type == "int");
    odd.Teardown();
    const Graph wordy = SharedClient().Compile(OneCall("ThrowLong"), lifetime);
    const ErrorInfo error = Failure(wordy.Execute(100'000));
    CHECK(error.message.size() > 100'000);
    CHECK(error.task == "y");
    wordy.Teardown();
  }
}

TEST_CASE(
    "a wrong number of returns, or a result that memory cannot hold, fails that execution alone") {
  GraphBuilder builder;
  builder.Output(
      builder.Actor("probe", Probe()).Bind("Echo", {.num_returns = 2}, builder.Input("x"))[1]);
  const Graph pair = SharedClient().Compile(builder);
  CHECK_THAT(Failure(pair.Execute(Value::List({1}))).message,
             ContainsSubstring("num_returns is 2, but it returned 1 value"));
  CHECK_THAT(Failure(pair.Execute(1)).message, ContainsSubstring("but it returned an integer"));
  CHECK(pair.Execute(Value::List({1, 2})).Get().AsInt() == 2);

  const Graph fill = SharedClient().Compile(OneCall("Fill", 2));
  CHECK_THAT(Failure(fill.Execute(int64_t{1} << 55, 1)).message,
             ContainsSubstring("out of memory"));
  CHECK(IsFilled(fill.Execute(1000, 1).Get(), 1000, 1));
}

TEST_CASE(
    "a crash fails what is unfinished and names the task, but spares finished results and other "
    "graphs") {
  const Graph bystander = SharedClient().Compile(OneCall("Echo"));
  for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
    const Graph graph = SharedClient().Compile(OneCall("Crash"), lifetime);
    const Ref finished = graph.Execute(1);
    const ErrorInfo error = Failure(graph.Execute("now"));
    CHECK(error.code == ErrorCode::kActorDied);
    CHECK(error.message == "actor 'probe' (node " + error.node +
                               ") died in task 'y': its worker was killed by signal 6 (SIGABRT).");
    CHECK(error.task == "y");
    CHECK_THAT(error.traceback, ContainsSubstring("last words"));
    CHECK(finished.Get().AsInt() == 1);
    CHECK(Failure([&] { graph.Execute(2).Get(); }).code == ErrorCode::kActorDied);
    graph.Teardown();
  }
  CHECK_THAT(Failure(SharedClient().Compile(OneCall("Exit")).Execute(3)).message,
             ContainsSubstring("exited with status 3"));
  CHECK(bystander.Execute(5).Get().AsInt() == 5);
}

TEST_CASE("a killed worker ends every kind of wait, and the survivors can be compiled again") {
  const ActorHandle victim = SharedClient().CreateActor("", Probe());
  const ActorHandle survivor = SharedClient().CreateActor("", Probe());
  const int64_t pid = victim.Call("Pid").Get().AsInt();
  // It holds the worker's sockets open.
  const int64_t child = victim.Call("SpawnChild").Get().AsInt();
  GraphBuilder builder;
  builder.SetOptions({.max_inflight = 2});
  builder.Output(
      builder.Use(survivor).Bind("Count", builder.Use(victim).Bind("Gate", builder.Input("x"))));
  const Graph graph = SharedClient().Compile(builder);
  const Gate gate;
  const Ref fetched = graph.Execute(gate.path());
  const Ref polled = graph.Execute(0);
  gate.AwaitVisitor();
  const Ref call = victim.Call("Tick");
  auto fetching = std::async(std::launch::async, [&] { fetched.Get(); });
  auto submitting = std::async(std::launch::async, [&] { graph.Execute(0); });

  kill(static_cast<int>(pid), SIGKILL);
  CHECK(Eventually([&] { return polled.Ready(); }));
  CHECK_THAT(Failure([&] { fetching.get(); }).message,
             ContainsSubstring("died in task 'Gate': its worker was killed by signal 9"));
  CHECK(Failure([&] { submitting.get(); }).code == ErrorCode::kActorDied);
  CHECK(Failure(call).code == ErrorCode::kActorDied);
  CHECK(Eventually([&] { return !IsRunning(child); }));
  CHECK(Failure([&] { SharedClient().Compile(builder); }).code == ErrorCode::kActorDied);

  GraphBuilder again;
  again.Output(again.Use(survivor).Bind("Tick"));
  CHECK(SharedClient().Compile(again).Execute().Get().AsInt() == 1);
}

TEST_CASE("a client hears of its daemon's death, and the workers end even in mid-method") {
  const Client client = Client::Start();
  const ActorHandle actor = client.CreateActor("", Probe());
  const int64_t worker = actor.Call("Pid").Get().AsInt();
  const int64_t child = actor.Call("SpawnChild").Get().AsInt();
  GraphBuilder builder("g");
  builder.Output(builder.Use(actor).Bind("Gate", builder.Input("x")));
  const Graph attached = client.Compile(builder);
  const Graph published = client.Compile(builder, Lifetime::kDetached);
  const Gate gate;
  const std::array refs = {attached.Execute(gate.path()), published.Execute(gate.path()),
                           actor.Call("Gate", gate.path())};
  gate.AwaitVisitor();

  kill(ParentOf(worker), SIGKILL);
  for (const Ref& ref : refs) CHECK(Failure(ref).code == ErrorCode::kUnavailable);
  CHECK(Failure([&] { client.Compile(builder); }).code == ErrorCode::kUnavailable);
  CHECK(Eventually([&] { return !IsRunning(worker) && !IsRunning(child); }));
}

TEST_CASE("teardown ends a method that never returns, and keeps what has arrived") {
  GraphBuilder builder("g");
  const GraphActor probe = builder.Actor("probe", Probe());
  builder.Output(probe.Bind("Pid"));
  builder.Output(probe.Bind("Gate", builder.Input("x")));
  const Graph graph = SharedClient().Compile(builder);
  const Gate gate;
  const Ref finished = graph.Execute(Filled(100'000, 1));
  const Ref stuck = graph.Execute(gate.path());
  gate.AwaitVisitor();
  auto fetching = std::async(std::launch::async, [&] { stuck.Get(1); });
  graph.Teardown();

  CHECK_FALSE(IsRunning(stuck.Get(0).AsInt()));
  const ErrorInfo error = Failure([&] { fetching.get(); });
  CHECK(error.code == ErrorCode::kGraphClosed);
  CHECK(error.message == "graph 'g' was torn down.");
  CHECK(IsFilled(finished.Get(1), 100'000, 1));
  CHECK(Failure([&] { graph.Execute(1); }).code == ErrorCode::kGraphClosed);
  CHECK_NOTHROW(graph.Teardown());
}

TEST_CASE("dropping the handles runs destructors, and leaves no process, socket or channel") {
  const std::string farewell = ScratchPath();
  std::string socket;
  int64_t worker = 0;
  int daemon = 0;
  {
    const Client client = Client::Start();
    socket = client.address().substr(5);
    const ActorHandle actor = client.CreateActor("", Probe(Value::Map({{"farewell", farewell}})));
    worker = actor.Call("Pid").Get().AsInt();
    daemon = ParentOf(worker);
    for (const Lifetime lifetime : {Lifetime::kOwned, Lifetime::kDetached}) {
      GraphBuilder builder("g");
      builder.Output(builder.Use(actor).Bind("Echo", builder.Input("x")));
      const Graph graph = client.Compile(builder, lifetime);
      graph.Execute(Filled(1'000'000, 1)).Get();
      CHECK(CountChannels(worker) > 0);
      if (lifetime == Lifetime::kDetached) graph.Teardown();
    }
    CHECK(Eventually([&] {
      return CountChannels(worker) + CountChannels(daemon) + CountChannels(getpid()) == 0;
    }));
    CHECK_FALSE(std::filesystem::exists(farewell));
  }
  CHECK(std::filesystem::exists(farewell));
  CHECK_FALSE(IsRunning(worker));
  CHECK_FALSE(IsRunning(daemon));
  CHECK_FALSE(std::filesystem::exists(std::filesystem::path(socket).parent_path()));
}

TEST_CASE("a constructor that fails is reported at once, though another is still running") {
  const Gate never;
  for (const std::string_view fault : {"throw", "crash"}) {
    GraphBuilder builder;
    builder.Actor("slow", Probe(Value::Map({{"gate", never.path()}})));
    builder.Output(builder.Actor("bad", Probe(Value::Map({{fault, "no good"}}))).Bind("Tick"));
    CHECK_THROWS_WITH(
        SharedClient().Compile(builder),
        ContainsSubstring("actors[1]: ") &&
            ContainsSubstring(fault == "throw" ? "failed: std::domain_error: no good" : "SIGABRT"));
  }
}

}  // namespace
}  // namespace daglane::testing
