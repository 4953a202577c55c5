// These cases use the methods that actors can have, and actors that stand apart from graphs.
#include <sched.h>
#include <unistd.h>

#include <filesystem>

#include "cases.h"

namespace compat {

CASE(MethodsTakeAndReturnEveryListedType) {
  const daglane::ActorHandle actor = Client::Start().CreateActor("", {.cpp = Code("Types")});
  REQUIRE(!actor.name().empty());
  REQUIRE(actor.Call("Not", false).Get().AsBool());
  REQUIRE(actor.Call("Add", -1, 3).Get().AsInt() == 2);
  REQUIRE(actor.Call("Halve", 3).Get().AsFloat() == 1.5);
  REQUIRE(actor.Call("Join", "a", "b").Get().AsString() == "ab");
  REQUIRE(actor.Call("Word").Get().AsString() == "word");
  REQUIRE(actor.Call("Nothing").Get().is_null());
  const Value lengths = actor.Call("Lengths", Value::List({Value::List({"a", "b"})})).Get();
  REQUIRE(lengths.size() == 1 && lengths[0].AsInt() == 2);
  REQUIRE(actor.Call("Divide", 7, 2).Get()[1].AsInt() == 1);
  REQUIRE(Elements(actor.Call("Increment", Tensor::Of({1.0})).Get()) == Doubles{2});
  REQUIRE(Elements(actor.Call("Column").Get()) == Doubles{1, 3});
  REQUIRE(Elements<int>(actor.Call("BorrowSecond").Get()[1]) == std::vector{7, 7, 7});
  REQUIRE_ERROR(kTaskFailed, actor.Call("Add", 1000, 1).Get());
  REQUIRE_ERROR(kTaskFailed, actor.Call("Not", "text").Get());
}

CASE(MethodsSeeKeywordsAndTheExecution) {
  const Client client = Client::Start();
  const daglane::ActorHandle actor = client.CreateActor("types", {.cpp = Code("Types")});
  const Value called = actor.Call("Describe", {{"gain", 2}}, 5).Get();
  REQUIRE(called["execution"].AsInt() == -1 && called["first"].AsInt() == 5);
  REQUIRE(called["size"].AsInt() == 1 && called["key"].AsString() == "gain");
  REQUIRE(called["gain"].AsInt() == 2 && !called["has_other"].AsBool());

  GraphBuilder builder;
  const Symbol x = builder.Input("x");
  builder.Output(builder.Use(actor).Bind("Describe", {.kwargs = {{"other", 0}, {"gain", x}}}, 5));
  const Graph graph = client.Compile(builder);
  for (int execution = 0; execution < 3; ++execution) {
    const Value got = graph.Execute(10 * execution).Get();
    REQUIRE(got["execution"].AsInt() == execution && got["gain"].AsInt() == 10 * execution);
    REQUIRE(got["size"].AsInt() == 2 && got["has_other"].AsBool());
  }
}

CASE(GpuAndGroupCallsThrowWithoutThem) {
  const auto actor = Client::Start().CreateActor("", {.cpp = Code("WithoutGpu")});
  REQUIRE(!actor.Call("HasGpu").Get().AsBool());
  const Value threw = actor.Call("Refusals").Get();
  REQUIRE(threw.size() == 6);
  for (const Value& each : threw.AsList()) REQUIRE(each.AsInt() == 1);
}

CASE(GpusThatAreMissingAreRefused) {
  const Client client = Client::Start();
  REQUIRE_ERROR(kInvalidGraph, client.CreateActor("", {.num_gpus = 0.5}));
  REQUIRE_ERROR(kInvalidGraph, client.CreateActor("", {.gpu_ids = {0}}));
  for (const auto transport : {daglane::Transport::kNccl, daglane::Transport::kCudaIpc}) {
    GraphBuilder builder;
    const Symbol h = builder.Actor("a").Op("relu", builder.Input("x"));
    h.WithTensorTransport(transport, {.device = daglane::Device::kGpu});
    builder.Output(builder.Actor("b").Op("relu", h));
    REQUIRE_ERROR(kInvalidGraph, client.Compile(builder));
  }
}

CASE(ActorOptionsReachTheProcess) {
  std::filesystem::create_directory("work");
  const int cpu = sched_getcpu();
  const daglane::ActorOptions options{.cpp = Code("Process"),
                                      .node = "n0",
                                      .num_gpus = 0,
                                      .cpu_ids = {cpu},
                                      .working_dir = "work",
                                      .env_vars = {{"COLOUR", "red"}}};
  const Client client = Client::Connect();
  const daglane::ActorHandle actor = client.CreateActor("process", options);
  REQUIRE(actor.name() == "process" && actor.Call("Pid").Get().AsInt() != getpid());
  REQUIRE(std::filesystem::equivalent(actor.Call("Folder").Get().AsString(), "work"));
  REQUIRE(actor.Call("Variable", "COLOUR").Get().AsString() == "red");
  const Value cpus = actor.Call("Cpus").Get();
  REQUIRE(cpus.size() == 1 && cpus[0].AsInt() == cpu);
  REQUIRE_ERROR(kAlreadyExists, client.CreateActor("process", options));
  REQUIRE_ERROR(kInvalidGraph, client.CreateActor("", {.node = "elsewhere"}));
}

CASE(AnActorRunsOnOneThreadAndEndsWithItsLastHandle) {
  const Client client = Client::Start();
  int64_t pid = 0;
  {
    const std::string file = std::filesystem::absolute("destroyed");
    const auto actor = client.CreateActor("", {.cpp = Code("Process"), .init = file});
    pid = actor.Call("Pid").Get().AsInt();
    REQUIRE(actor.Call("IsOnFirstThread").Get().AsBool());
    GraphBuilder builder;
    builder.Output(builder.Use(actor).Bind("IsOnFirstThread"));
    REQUIRE(client.Compile(builder).Execute().Get().AsBool());
  }
  AwaitExit(pid);
  REQUIRE(std::filesystem::exists("destroyed"));
}

CASE(OneClientsCallsRunInOrder) {
  const auto actor = Client::Start().CreateActor("", {.cpp = Code("Process")});
  for (int item = 0; item < 50; ++item) actor.Call("Append", item).Cancel();
  const Value items = actor.Call("Append", 50).Get();
  REQUIRE(items.size() == 51);
  for (int item = 0; item <= 50; ++item) REQUIRE(items[item].AsInt() == item);
}

CASE(AnActorServesSeveralGraphsAndCalls) {
  const Client client = Client::Start();
  const daglane::ActorHandle actor = client.CreateActor("shared", {.cpp = Code("Process")});
  GraphBuilder builder;
  builder.Output(builder.Use(actor).Bind("Append", builder.Input("x")));
  const Graph first = client.Compile(builder);
  const Graph second = client.Compile(builder);
  REQUIRE(first.Execute(1).Get().size() == 1 && second.Execute(2).Get().size() == 2);
  first.Teardown();
  REQUIRE(actor.Call("Append", 3).Get().size() == 3 && second.Execute(4).Get().size() == 4);
  const int64_t pid = actor.Call("Pid").Get().AsInt();
  second.Teardown(/*kill_actors=*/true);
  AwaitExit(pid);
  REQUIRE_ERROR(kNotFound, client.FindActor("shared"));
}

CASE(KillFailsUnfinishedCallsAndGraphs) {
  const Client client = Client::Start();
  const daglane::ActorHandle actor = client.CreateActor("", {.cpp = Code("Process")});
  GraphBuilder builder;
  builder.Output(builder.Use(actor).Bind("Pid"));
  const Graph graph = client.Compile(builder);
  const Ref blocked = actor.Call("Block", std::filesystem::absolute("gate").string());
  AwaitFile("gate.entered");
  const Ref execution = graph.Execute();
  actor.Kill();
  REQUIRE_ERROR(kActorDied, blocked.Get());
  REQUIRE_ERROR(kActorDied, execution.Get());
}

CASE(AnActorIsRestarted) {
  GraphBuilder builder;
  const GraphActor actor = builder.Actor("a", {.cpp = Code("Process"), .max_restarts = 1});
  builder.Output(actor.Bind("ExitIf", builder.Input("x")));
  const Graph graph = Client::Start().Compile(builder);
  const int64_t first = graph.Execute(false).Get().AsInt();
  REQUIRE_ERROR(kActorDied, graph.Execute(true).Get());
  REQUIRE(graph.Execute(false).Get().AsInt() != first);
  REQUIRE_ERROR(kActorDied, graph.Execute(true).Get());
  REQUIRE_ERROR(kActorDied, graph.Execute(false).Get());
}

CASE(DetachedActorsAndGraphsOutliveTheirClient) {
  {
    const Client maker = Client::Connect();
    const auto actor =
        maker.CreateActor("kept", {.cpp = Code("Process")}, daglane::Lifetime::kDetached);
    GraphBuilder builder("published");
    builder.Output(builder.Use(actor).Bind("Append", builder.Input("x")));
    REQUIRE(maker.Compile(builder, daglane::Lifetime::kDetached).Execute(1).Get().size() == 1);
  }
  const Client client = Client::Connect();
  const Graph graph = client.FindGraph("published");
  REQUIRE(graph.name() == "published" && graph.inputs()[0].AsString() == "x");
  REQUIRE(graph.Execute(2).Get().size() == 2);
  REQUIRE(client.FindActor("kept").Call("Append", 3).Get().size() == 3);
  graph.Teardown();
  client.FindActor("kept").Kill();
  REQUIRE_ERROR(kNotFound, client.FindGraph("published"));
  REQUIRE_ERROR(kNotFound, client.FindActor("kept"));
}

}  // namespace compat
