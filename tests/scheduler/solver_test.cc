#include "scheduler/sharding/solver.h"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <map>
#include <random>

namespace daglane::scheduler::sharding {
namespace {

constexpr Mesh kGrid{{2, 2}};
constexpr int kR = ShardingSpec::kWhole;
constexpr int kP = ShardingSpec::kPartial;

double BytesFor(ShardingSpec from, ShardingSpec to, Mesh mesh = kGrid) {
  const auto steps = Reshard({DType::kFloat32, {64, 64}}, {&from, 1}, to, mesh, {.byte = 1});
  double bytes = steps ? 0 : -1;
  for (const CommSpec& step : steps.value_or(std::vector<CommSpec>())) bytes += step.bytes;
  return bytes;
}

TEST_CASE("what a rank receives in each collective") {
  const Mesh line{{4, 1}};
  CHECK(BytesFor({{0, kR}}, {}, line) == 3 * 4096);
  CHECK(BytesFor({{kP, kR}}, {}, line) == 2 * 3 * 4096);
  CHECK(BytesFor({{kP, kR}}, {{1, kR}}, line) == 3 * 4096);
  CHECK(BytesFor({{0, kR}}, {{1, kR}}, line) == 3 * 1024);
  CHECK(BytesFor({}, {{1, kR}}, line) == 0);
  CHECK(BytesFor({}, {{kP, kR}}, line) == -1);
}

TEST_CASE("resharding slices first where that saves bytes") {
  CHECK(BytesFor({{kR, 1}}, {{0, 0}}) == 2048);
  CHECK(BytesFor({{kR, kP}}, {{0, kR}}) == 8192);
}

TEST_CASE("no detour is cheaper than the path that is found, and only slices are free") {
  std::vector<ShardingSpec> layouts;
  for (int first = kP; first < 2; ++first) {
    for (int second = kP; second < 2; ++second) layouts.push_back({{first, second}});
  }
  std::map<std::pair<ShardingSpec, ShardingSpec>, double> bytes;
  for (const ShardingSpec& from : layouts) {
    for (const ShardingSpec& to : layouts) bytes[{from, to}] = BytesFor(from, to);
  }
  for (const auto& [ends, direct] : bytes) {
    CHECK(Covers(ends.first, ends.second) == (direct == 0));
    for (const ShardingSpec& via : layouts) {
      const double there = bytes.at({ends.first, via});
      const double on = bytes.at({via, ends.second});
      if (there >= 0 && on >= 0) CHECK((direct >= 0 && direct <= there + on));
    }
  }
}

// Builds problems from tensors of 8 rows.
struct Model {
  int Add(Shape shape, Variable::Source source) {
    problem.variables.push_back({.type = {DType::kFloat32, std::move(shape)}, .source = source});
    return static_cast<int>(problem.variables.size()) - 1;
  }
  int64_t Width(int variable) const { return problem.variables[variable].type.shape[1]; }

  int Apply(Op op, const std::vector<int>& args, int64_t width) {
    std::vector<Operand> types(args.size());
    std::ranges::transform(args, types.begin(),
                           [&](int arg) { return problem.variables[arg].type; });
    const int result = Add({8, width}, Variable::Source::kMade);
    problem.operations.push_back(
        {args, result,
         GenerateStrategies(op, types, problem.variables[result].type, {}, problem.mesh)});
    return result;
  }
  int Linear(int x, int64_t width) {
    return Apply(Op::kLinear, {x, Add({width, Width(x)}, Variable::Source::kWeight)}, width);
  }

  Problem problem;
};

TEST_CASE("a linear layer has 4 strategies on a line, and 16 on a grid") {
  for (const auto& [mesh, count] : {std::pair(Mesh{{4, 1}}, 4), std::pair(kGrid, 16)}) {
    Model model{{.mesh = mesh}};
    model.Linear(model.Add({8, 8}, Variable::Source::kOutside), 8);
    CHECK(std::ssize(model.problem.operations[0].strategies.usable) == count);
  }
}

// With residual branches, shared weights and pins.
Problem RandomProblem(int seed) {
  std::mt19937 random(seed);
  const bool is_grid = seed % 4 == 0;
  Model model{{.mesh = is_grid ? kGrid : Mesh{{2 + (2 * (seed % 2)), 1}},
               .costs = {1e-9 * static_cast<double>(random() % 9),
                         1e-7 * static_cast<double>(random() % 9), 1e-9}}};
  std::vector<int> values = {model.Add({8, 16}, Variable::Source::kOutside)};
  const int shared = model.Add({16, 16}, Variable::Source::kWeight);
  for (int i = is_grid ? 3 : 6; i > 0; --i) {
    const int x = values[values.size() - 1 - (random() % std::min<size_t>(values.size(), 2))];
    const int other = values[random() % values.size()];
    const size_t kind = random() % 5;
    const int64_t width = model.Width(x);
    values.push_back(kind < 2 && width == model.Width(other)
                         ? model.Apply(Op::kAdd, {x, other}, width)
                     : kind == 2 && width == 16 ? model.Apply(Op::kLinear, {x, shared}, width)
                     : kind == 3                ? model.Apply(Op::kSoftmax, {x}, width)
                                                : model.Linear(x, 16 << (random() % 3)));
    Variable& made = model.problem.variables[values.back()];
    made.escapes = i == 1 || random() % 6 == 0;
    if (random() % 8 == 0) made.pin = {{static_cast<int>(random() % 2), kR}};
  }
  return model.problem;
}

// The least time for each amount of memory, from trying every combination.
std::map<double, double> Exhaust(const Problem& problem) {
  struct Start {
    size_t step;
    std::vector<Holdings> holdings;
    double seconds;
    double bytes;
  };
  CostModel cost_model(problem);
  std::map<double, double> best;
  for (std::vector<Start> open = {{0, cost_model.initial(), 0, 0}}; !open.empty();) {
    const Start start = open.back();
    open.pop_back();
    if (start.step == problem.operations.size()) {
      double& seconds = best.emplace(start.bytes, start.seconds).first->second;
      seconds = std::min(seconds, start.seconds);
      continue;
    }
    const Operation& operation = problem.operations[start.step];
    for (const Strategy& strategy : operation.strategies.usable) {
      std::vector<Holdings> holdings = start.holdings;
      if (const std::optional<Charge> charge = cost_model.Apply(operation, strategy, holdings))
        open.push_back({start.step + 1, holdings, start.seconds + charge->price.seconds,
                        start.bytes + charge->bytes});
    }
  }
  return best;
}

TEST_CASE("the solver equals exhaustive search at every budget") {
  const Problem problem = RandomProblem(GENERATE(range(0, 80)));
  const std::map<double, double> best = Exhaust(problem);
  double fastest = HUGE_VAL;
  for (const auto& [budget, seconds] : best) {
    fastest = std::min(fastest, seconds);
    const Solution solution = Solve(problem, budget).value_or(Solution{.seconds = -1});
    REQUIRE(solution.seconds == Catch::Approx(fastest).margin(1e-12));
    REQUIRE(solution.bytes <= budget);
    REQUIRE(solution.is_optimal);
  }
  const double least = best.begin()->first;
  CHECK(Solve(problem, least - 1).value_or(Solution()).bytes == least);
}

TEST_CASE("with too many values live to try everything, it still keeps to the budget") {
  Model model{{.mesh = kGrid, .costs = {1e-9, 1e-7, 1e-9}}};
  const int x = model.Add({8, 64}, Variable::Source::kOutside);
  std::vector<int> branches(200);
  for (int& branch : branches) branch = model.Linear(x, 64);
  int sum = x;
  for (const int branch : branches) sum = model.Apply(Op::kAdd, {sum, branch}, 64);
  model.problem.variables[sum].escapes = true;
  const double budget = 200 * 64 * 64;
  const Solution solution = Solve(model.problem, budget).value_or(Solution());
  CHECK(solution.bytes == budget);
  CHECK_FALSE(solution.is_optimal);
}

}  // namespace
}  // namespace daglane::scheduler::sharding
