// Calling an actor's methods through a TestContext, with no daemon.
#include <daglane/test_context.h>

#include <catch2/catch_test_macros.hpp>
#include <thread>

namespace daglane::testing {
namespace {

TEST_CASE("a test context lends outputs, and gives the execution and the keywords") {
  TestContext context({.execution = 5, .keywords = {{"gain", 3}}});
  Tensor output = context.BorrowOutput(DType::kInt32, {2, 3});
  CHECK(output.mutable_data<int32_t>().size() == 6);
  CHECK(context.execution() == 5);
  CHECK(context.keywords()["gain"].AsInt() == 3);
  CHECK(context.keywords().Find("offset") == nullptr);
  CHECK_FALSE(context.has_gpu());
  CHECK_THROWS_AS(context.group(), Error);
}

TEST_CASE("a request's state lasts from step to step, and is released when the request ends") {
  const auto witness = std::make_shared<int>();
  {
    TestContext context;
    const uint64_t first = context.request().id();
    context.request().State<std::shared_ptr<int>>() = witness;
    context.NextStep();
    CHECK(context.request().step() == 1);
    CHECK(context.request().State<std::shared_ptr<int>>() == witness);
    context.EndRequests();
    CHECK(witness.use_count() == 1);
    CHECK((context.request().id() != first && context.request().step() == 0));
    context.request().State<std::shared_ptr<int>>() = witness;
  }
  CHECK(witness.use_count() == 1);
}

TEST_CASE("a batch has a request for each item") {
  const TestContext context({.batch_size = 3});
  CHECK(context.requests().size() == 3);
  CHECK(context.requests()[0].id() != context.requests()[2].id());
  CHECK_THROWS_AS(context.request(), Error);
}

TEST_CASE("a deferred result can be awaited, and its promise may outlive the context") {
  Promise late;
  const TestContext context;
  CHECK_THROWS_AS(context.AwaitDeferred(), Error);
  const std::jthread setter([promise = context.Defer()]() mutable { promise.Set(7); });
  CHECK(context.AwaitDeferred().AsInt() == 7);
  context.Defer().Fail("no");
  CHECK_THROWS_AS(context.AwaitDeferred(), Error);
  late = context.Defer();
}

}  // namespace
}  // namespace daglane::testing
