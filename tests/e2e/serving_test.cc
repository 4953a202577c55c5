// Branches, batches, deferred results, replicas and streams, from C++.
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/e2e/harness.h"

namespace daglane::testing {
namespace {

ActorOptions Server() {
  ActorOptions options = Probe();
  options.cpp.replace(options.cpp.rfind("Probe"), std::string::npos, "Server");
  return options;
}

TEST_CASE("a task whose condition is false is skipped, and Otherwise fills in for it") {
  GraphBuilder builder;
  builder.SetOptions({.order = GENERATE(Order::kGraph, Order::kNone)});
  const Symbol count = builder.Actor("probe", Probe()).Bind("Tick").When(builder.Input("wanted"));
  builder.Output(count);
  builder.Output(count.Otherwise(-1));
  const Graph graph = SharedClient().Compile(builder);
  CHECK(graph.Execute(false).Get(0).is_skipped());
  CHECK(graph.Execute(false).Get(1).AsInt() == -1);
  CHECK(graph.Execute(true).Get(1).AsInt() == 1);
}

TEST_CASE("a batch serves several executions, and a failed item fails one") {
  GraphBuilder builder;
  builder.Output(builder.Actor("server", Server())
                     .Bind("Double", {.batch = 3, .max_wait_seconds = 50}, builder.Input("x")));
  const Graph graph = SharedClient().Compile(builder);
  const std::array refs = {graph.Execute(1), graph.Execute(-1), graph.Execute(3)};
  CHECK(refs[0].Get()[0].AsInt() == 3);
  CHECK_THROWS_AS(refs[1].Get(), Error);
  CHECK(refs[2].Get()[1].AsInt() == 6);
}

TEST_CASE("a method may answer after it has returned, and a dropped promise is an error") {
  ActorOptions options = Server();
  options.max_concurrency = 4;
  const ActorHandle server = SharedClient().CreateActor("", options);
  const std::array held = {server.Call("Hold"), server.Call("Hold"), server.Call("Hold")};
  REQUIRE(Eventually([&] { return server.Call("Release", 3).Get().AsInt() == 3; }));
  int answered = 0;
  for (const Ref& ref : held) {
    try {
      answered += ref.Get().AsInt() == 3 ? 1 : 0;
    } catch (const Error& error) {
      CHECK(std::string_view(error.what()).ends_with("its promise was dropped"));
    }
  }
  CHECK(answered == 2);
}

TEST_CASE("each request keeps its state on one replica, until it ends") {
  ActorOptions options = Server();
  options.replicas = 2;
  const ActorHandle server = SharedClient().CreateActor("", options);
  GraphBuilder builder("totals");
  const Symbol x = builder.Input("x");
  const Symbol step =
      builder.Use(server).Bind("Total", {.num_returns = 2}, x, builder.Input("limit"));
  builder.Output(step[0]);
  builder.Repeat({.feed = {{x, step[0]}}, .until = step[1]});
  const Graph graph =
      SharedClient().Compile(builder, GENERATE(Lifetime::kOwned, Lifetime::kDetached));
  auto open_on = [](const ActorHandle& replica) {
    return replica.Call("OpenRequests").Get().AsInt();
  };

  std::vector<int64_t> totals;
  for (const Value& total : graph.Stream(1, 16)) totals.push_back(total.AsInt());
  CHECK(totals == std::vector<int64_t>{1, 2, 4, 8, 16});
  CHECK(graph.Execute(3, 10).Get().AsInt() == 12);

  const std::vector<ActorHandle> replicas = server.Replicas();
  REQUIRE(replicas.size() == 2);
  std::array endless = {graph.Stream(0, 1), graph.Stream(0, 1)};
  for (const ActorHandle& replica : replicas)
    REQUIRE(Eventually([&] { return open_on(replica) == 1; }));
  for (StepStream& stream : endless) stream.Close();
  for (const ActorHandle& replica : replicas)
    REQUIRE(Eventually([&] { return open_on(replica) == 0; }));
  graph.Teardown();
}

TEST_CASE("calls take turns among idle replicas") {
  ActorOptions options = Probe();
  options.replicas = 3;
  const ActorHandle probe = SharedClient().CreateActor("", options);
  std::set<int64_t> pids;
  REQUIRE(
      Eventually([&] { return pids.insert(probe.Call("Pid").Get().AsInt()), pids.size() == 3; }));
  probe.Kill();
  for (const ActorHandle& replica : probe.Replicas())
    CHECK_THROWS_AS(replica.Call("Pid").Get(), Error);
}

}  // namespace
}  // namespace daglane::testing
