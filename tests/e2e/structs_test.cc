// Trivially copyable structs as arguments and results.
#include <optional>

#include "tests/e2e/harness.h"

namespace daglane::testing {
namespace {

// As in probe.cc.
struct Pose {
  double x;
  int32_t id;
};

static_assert(!std::convertible_to<std::optional<int>, Value>);
static_assert(!std::convertible_to<std::span<int>, Value>);
static_assert(!detail::PlainStruct<std::optional<int>>);

TEST_CASE("a struct that converts to text is still text") {
  struct Label {
    operator std::string() const { return std::to_string(number); }
    int number;
  };
  CHECK(Value(Label{7}).AsString() == "7");
}

TEST_CASE("a struct is an input, a constant, an argument of a call and a result") {
  const ActorHandle actor = SharedClient().CreateActor("", Probe());
  GraphBuilder builder;
  const GraphActor probe = builder.Use(actor);
  builder.Output(probe.Bind("Move", builder.Input("pose"), 0.5));
  builder.Output(probe.Bind("Move", Pose{10, 2}, 1));
  const Graph graph = SharedClient().Compile(builder);
  const Value outputs = graph.Execute(Pose{1, 7}).Get();
  CHECK(outputs[0].AsStruct<Pose>().x == 1.5);
  CHECK(outputs[1].AsStruct<Pose>().x == 11);
  const auto moved = actor.Call("Move", Pose{1, 7}, 2).Get().AsStruct<Pose>();
  CHECK((moved.x == 3 && moved.id == 7));
  const Value reversed = actor.Call("Reverse", Value::List({Pose{0, 1}, Pose{0, 2}})).Get();
  CHECK(reversed[0].AsStruct<Pose>().id == 2);
}

TEST_CASE("a struct of the wrong size is refused") {
  struct Smaller {
    double x;
  };
  const ActorHandle actor = SharedClient().CreateActor("", Probe());
  CHECK_THAT(Failure(actor.Call("Move", Smaller{1}, 1)).message,
             ContainsSubstring("args[0]: expected a struct of 16 bytes, but the value has 8"));
  CHECK_THAT(Failure(actor.Call("Move", "sixteen letters!", 1)).message,
             ContainsSubstring("expected bytes, but the value is a string"));
  CHECK_THROWS_AS(Value(Pose{}).AsStruct<Smaller>(), Error);
}

}  // namespace
}  // namespace daglane::testing
