// These cases use Client, Graph, Ref and Trace.
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "cases.h"

namespace compat {
namespace {

// Starts an execution of a graph of Process::Block, which lasts until the file gate.open exists.
Ref StartBlocked(const Graph& graph) {
  Ref ref = graph.Execute(std::filesystem::absolute("gate").string());
  AwaitFile("gate.entered");
  return ref;
}

}  // namespace

CASE(TheManualsClientRuns) {
  auto client = daglane::Client::Start();
  daglane::GraphBuilder builder;
  auto scale = builder.Actor("scale", {.cpp = Code("Scale"), .init = Value::Map({{"gain", 3}})});
  builder.Output(scale.Bind("Run", builder.Input("x")).WithTensorTransport());
  auto graph = client.Compile(builder);
  daglane::Tensor y = graph.Execute(daglane::Tensor::Of({1.0, 2.0})).Get().AsTensor();
  REQUIRE(y.data<double>()[1] == 6);
}

CASE(ConnectFindsTheDaemon) {
  const std::string address = std::getenv("DAGLANE_ADDRESS");
  const Client client = Client::Connect(address, daglane::ConnectOptions{});
  const daglane::ActorHandle actor = client.CreateActor("here", {});
  REQUIRE(Client::Connect().FindActor("here").name() == "here");
  REQUIRE(Client::Connect(client.address()).FindActor("here").name() == "here");
  REQUIRE_ERROR(kNotFound, Client::Start().FindActor("here"));
  REQUIRE_ERROR(kUnavailable, Client::Connect(address + ".absent").FindActor("here"));
  unsetenv("DAGLANE_ADDRESS");
  REQUIRE_ERROR(kNotFound, Client::Connect().FindActor("here"));
}

CASE(ConnectsOverTls) {
  const Client client =
      Client::Connect(Argument(0), {.token_file = Argument(1), .tls_ca = Argument(2)});
  REQUIRE(client.Compile(OneCall("Types", "Not")).Execute(false).Get().AsBool());
}

CASE(InputsAndOutputsHaveNamesAndPositions) {
  GraphBuilder builder;
  const GraphActor actor = builder.Actor("types", {.cpp = Code("Types")});
  const Symbol a = builder.Input("a");
  const Symbol parts = actor.Bind("Divide", {.name = "t", .num_returns = 2}, a, builder.Input("b"));
  builder.Output(parts[0]);
  builder.Output(parts[1]);
  const Graph graph = Client::Start().Compile(builder);
  REQUIRE(parts.name() == "t" && parts[1].name() == "t.1");
  REQUIRE(graph.inputs().size() == 2 && graph.inputs()[1].AsString() == "b");
  REQUIRE(graph.outputs().size() == 2 && graph.outputs()[0].AsString() == "t.0");

  const Ref earlier = graph.Execute(7, 2);
  const Ref later = graph.ExecuteNamed({{"b", 4}, {"a", 22}});
  REQUIRE(later.Get("t.1").AsInt() == 2 && later.Get(0).AsInt() == 5);
  REQUIRE(earlier.Get().size() == 2 && earlier.Get()[0].AsInt() == 3);
  REQUIRE_ERROR(kInvalidArgument, graph.Execute(1));
  REQUIRE_ERROR(kInvalidArgument, graph.ExecuteNamed({{"a", 1}, {"c", 2}}));
}

CASE(AnExceptionFailsOnlyWhatDependsOnIt) {
  GraphBuilder builder;
  const GraphActor actor = builder.Actor("a", {.cpp = Code("Process")});
  const Symbol x = builder.Input("x");
  const Symbol checked = actor.Bind("RequirePositive", {.name = "checked"}, x);
  builder.Output(builder.Actor("b").Op("identity", checked));
  builder.Output(actor.Op("identity", x));
  const Client client = Client::Connect();
  const Graph graph = client.Compile(builder);
  const Ref failed = graph.Execute(-1);
  const daglane::ErrorInfo error = ErrorOf([&] { failed.Get(); });
  REQUIRE(error.code == ErrorCode::kTaskFailed && error.type == "std::out_of_range");
  REQUIRE(error.message.find("it is not positive") != std::string::npos);
  REQUIRE(error.task == "checked" && error.actor == "a" && error.node == "n0");
  REQUIRE(!error.traceback.empty());
  REQUIRE(failed.Get(1).AsInt() == -1 && graph.Execute(1).Get(0).AsInt() == 1);

  const daglane::ActorHandle apart = client.CreateActor("", {.cpp = Code("Process")});
  REQUIRE_ERROR(kTaskFailed, apart.Call("ThrowInteger").Get());
}

CASE(CodeThatCannotBeLoadedIsAnInvalidGraph) {
  const Client client = Client::Start();
  REQUIRE_ERROR(kInvalidGraph, client.Compile(OneCall("Absent", "Echo")));
  REQUIRE_ERROR(kInvalidGraph, client.Compile(OneCall("Types", "Absent")));
}

CASE(ARealTimeLoopNeverWaits) {
  GraphBuilder builder = OneCall("Process", "Block");
  builder.SetOptions({.max_inflight = 1});
  const Graph graph = Client::Start().Compile(builder);
  const int descriptor = graph.ReadyFd();
  const Ref blocked = StartBlocked(graph);
  REQUIRE(!Ref() && blocked && !blocked.Ready() && !blocked.WaitFor(std::chrono::milliseconds(1)));

  Value refused = "still mine";
  REQUIRE(!graph.TryExecute(std::move(refused)));
  REQUIRE(refused.AsString() == "still mine");  // NOLINT(bugprone-use-after-move)

  Touch("gate.open");
  pollfd ready{.fd = graph.ReadyFd(), .events = POLLIN};
  REQUIRE(ready.fd == descriptor && poll(&ready, 1, -1) == 1);
  REQUIRE(blocked.WaitFor(std::chrono::hours(1)) && blocked.Ready());
  const Ref accepted = graph.TryExecute("");
  REQUIRE(accepted && accepted.Get().AsString().empty());
}

CASE(BorrowedInputsAndOutputsArrive) {
  GraphBuilder builder;
  const GraphActor actor = builder.Actor("a", {.cpp = Code("Types")});
  builder.Output(actor.Bind("Increment", builder.Input("first")));
  builder.Output(actor.Bind("Increment", builder.Input("second")));
  builder.Output(actor.Bind("BorrowSecond", {.num_returns = 2})[1]);
  const Graph graph = Client::Start().Compile(builder);

  // It keeps more results than the channels have slots, and each must stay valid.
  std::vector<Value> kept;
  for (int i = 0; i < 20; ++i) {
    Tensor first = graph.BorrowInput(DType::kFloat64, {1000});
    Tensor second = graph.BorrowInput(DType::kFloat64, {10, 10}, 1);
    std::ranges::fill(first.mutable_data<double>(), i);
    std::ranges::fill(second.mutable_data<double>(), -i);
    kept.push_back(graph.Execute(std::move(first), std::move(second)).Get());
  }
  graph.Teardown();
  for (int i = 0; i < 20; ++i) {
    REQUIRE(Elements(kept[i][0]) == Doubles(1000, 1 + i));
    REQUIRE(Elements(kept[i][1]) == Doubles(100, 1 - i));
    REQUIRE(Elements<int>(kept[i][2]) == std::vector{7, 7, 7});
  }
}

CASE(CancelledAndLateExecutionsAreSkipped) {
  const Graph graph = Client::Start().Compile(OneCall("Process", "Block"));
  const Ref started = StartBlocked(graph);
  const Ref cancelled = graph.Execute("");
  const Ref late = graph.WithDeadline(std::chrono::nanoseconds(0)).Execute("");
  const Ref timely = graph.WithDeadline(std::chrono::hours(1)).Execute("");
  cancelled.Cancel();
  started.Cancel();
  Touch("gate.open");
  REQUIRE(!started.Get().AsString().empty() && timely.Get().AsString().empty());
  REQUIRE_ERROR(kCancelled, cancelled.Get());
  REQUIRE_ERROR(kDeadlinePassed, late.Get());
}

CASE(TeardownKeepsResultsAndFailsTheRest) {
  const Graph graph = Client::Start().Compile(OneCall("Process", "Block"));
  const Ref finished = graph.Execute("");
  REQUIRE(finished.WaitFor(std::chrono::hours(1)));
  const Ref blocked = StartBlocked(graph);
  graph.Teardown();
  REQUIRE(finished.Get().AsString().empty());
  REQUIRE_ERROR(kGraphClosed, blocked.Get());
  REQUIRE_ERROR(kGraphClosed, graph.Execute("").Get());
}

CASE(UnfetchedResultsHaveALimit) {
  GraphBuilder builder = OneCall("Types", "Echo");
  builder.SetOptions({.max_unfetched_bytes = 1000,
                      .slot_bytes = 512,
                      .long_wait_seconds = 100,
                      .counters = false});
  const Graph graph = Client::Start().Compile(builder);
  const Ref large = graph.Execute(std::string(100'000, 'x'));
  REQUIRE(large.WaitFor(std::chrono::hours(1)));
  REQUIRE_ERROR(kCapacity, graph.Execute(1));
  REQUIRE(large.Get().AsString().size() == 100'000 && graph.Execute(1).Get().AsInt() == 1);
}

CASE(HandlesWorkFromSeveralThreads) {
  const Graph graph = Client::Start().Compile(OneCall("Types", "Echo"));
  std::vector<std::jthread> threads(3);
  for (int first = 0; std::jthread& thread : threads) {
    thread = std::jthread([graph, first] {
      for (int x = first; x < first + 100; ++x) REQUIRE(graph.Execute(x).Get().AsInt() == x);
    });
    first += 100;
  }
}

CASE(WritesATrace) {
  GraphBuilder builder;
  builder.Output(builder.Op("relu", daglane::TaskOptions{.name = "traced"}, builder.Input("x")));
  const Graph graph = Client::Start().Compile(builder);
  const daglane::Trace trace = graph.StartTrace("trace.json");
  graph.Execute(1).Get();
  REQUIRE(trace.Stop() == 0);
}

}  // namespace compat
