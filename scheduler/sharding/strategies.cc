// One rule gives them all: each axis of the mesh takes one of the op's ways, whatever the other
// axis takes.
#include "scheduler/sharding/strategies.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace daglane::scheduler::sharding {
namespace {

// What one axis of the mesh does to each operand.
struct Way {
  std::string name;
  std::array<int, kMaxOpArgs> args{ShardingSpec::kWhole, ShardingSpec::kWhole,
                                   ShardingSpec::kWhole};
  int result = ShardingSpec::kWhole;
};

int Rank(const Operand& operand) { return static_cast<int>(operand.shape.size()); }

// Y[M,N] = X[M,K] W[K,N] + b[N], where the weight is stored [N,K] and any leading dimension of X
// may stand for M.
void AddLinear(std::span<const Operand> args, const Operand& result, std::vector<Way>& ways) {
  const int last = Rank(result) - 1;
  for (int dim = 0; dim < last; ++dim)
    ways.push_back({dim == 0 ? "batch" : absl::StrCat("batch", dim),
                    {dim, ShardingSpec::kWhole, ShardingSpec::kWhole},
                    dim});
  ways.push_back({"column", {ShardingSpec::kWhole, 0, 0}, last});
  // The terms that have no bias must be of the same type as the one that has it.
  if (PromoteTypes({args[0].dtype}, {args[1].dtype}) == result.dtype)
    ways.push_back({"row", {last, 1, ShardingSpec::kWhole}, ShardingSpec::kPartial});
}

// An operand that is broadcast along the cut stays whole.
void AddElementwise(std::span<const Operand> args, const Operand& result, std::vector<Way>& ways) {
  for (int dim = 0; dim < Rank(result); ++dim) {
    Way& way = ways.emplace_back(Way{.name = absl::StrCat("dim", dim), .result = dim});
    for (size_t i = 0; i < args.size(); ++i) {
      const int own = dim - (Rank(result) - Rank(args[i]));
      if (own >= 0 && args[i].shape[own] != 1) way.args[i] = own;
    }
  }
}

// Any dimension may be cut but that along which the op works.
void AddAcrossLanes(const Operand& x, const Operand& result, int64_t lane, std::vector<Way>& ways) {
  if (lane < 0) lane += Rank(x);
  for (int dim = 0; dim < Rank(x); ++dim) {
    if (dim == lane) continue;
    ways.push_back({absl::StrCat("dim", dim),
                    {dim, ShardingSpec::kWhole, ShardingSpec::kWhole},
                    dim > lane && Rank(result) < Rank(x) ? dim - 1 : dim});
  }
}

std::vector<Way> WaysOf(Op op, std::span<const Operand> args, const Operand& result,
                        std::optional<int64_t> dim) {
  std::vector<Way> ways = {{"replicated"}};
  if (op == Op::kLinear) {
    AddLinear(args, result, ways);
  } else if (op == Op::kSoftmax || (op == Op::kArgmax && dim)) {
    AddAcrossLanes(args[0], result, dim.value_or(-1), ways);
  } else if (op == Op::kIdentity || IsElementwise(op)) {
    AddElementwise(args, result, ways);
  }
  // Sums can be added before they are reduced, unless their terms would wrap in a narrower type.
  if ((op == Op::kIdentity || op == Op::kAdd || op == Op::kSub) &&
      std::ranges::all_of(args, [&](const Operand& arg) { return arg.dtype == result.dtype; }))
    ways.push_back(
        {"partial", {ShardingSpec::kPartial, ShardingSpec::kPartial}, ShardingSpec::kPartial});
  return ways;
}

Strategy Combine(const Way& first, const Way& second, size_t num_args, const Mesh& mesh) {
  Strategy strategy{.name = mesh.sizes[1] == 1 ? first.name : first.name + "+" + second.name,
                    .args = std::vector<ShardingSpec>(num_args),
                    .result = {{first.result, second.result}}};
  for (size_t i = 0; i < num_args; ++i) strategy.args[i] = {{first.args[i], second.args[i]}};
  return strategy;
}

// Empty if every operand divides.
std::string Obstacle(const Strategy& strategy, std::span<const Operand> args, const Operand& result,
                     const Mesh& mesh) {
  for (size_t i = 0; i <= args.size(); ++i) {
    const Shape& shape = i < args.size() ? args[i].shape : result.shape;
    const ShardingSpec& layout = i < args.size() ? strategy.args[i] : strategy.result;
    if (!layout.LocalShape(shape, mesh))
      return absl::StrCat(FormatShape(shape), " does not divide as ",
                          layout.ToString(shape.size()));
  }
  return "";
}

}  // namespace

Strategies GenerateStrategies(Op op, std::span<const Operand> args, const Operand& result,
                              std::optional<int64_t> dim, const Mesh& mesh) {
  const std::vector<Way> ways = WaysOf(op, args, result, dim);
  auto ways_of = [&](int axis) {
    return std::span(ways).first(axis == 1 && mesh.sizes[1] == 1 ? 1 : ways.size());
  };
  Strategies strategies;
  for (const Way& first : ways_of(0)) {
    for (const Way& second : ways_of(1)) {
      Strategy strategy = Combine(first, second, args.size(), mesh);
      if (const std::string obstacle = Obstacle(strategy, args, result, mesh); !obstacle.empty()) {
        if (op == Op::kLinear) strategies.dropped.push_back(strategy.name + ": " + obstacle);
        continue;
      }
      if (op == Op::kLinear) {
        const Operand inner{.shape = {args[1].shape[1]}};
        const ShardingSpec cut{
            {first.result == ShardingSpec::kPartial ? 0 : ShardingSpec::kWhole,
             second.result == ShardingSpec::kPartial ? 0 : ShardingSpec::kWhole}};
        strategy.multiply_adds = result.Elements(strategy.result, mesh) * inner.Elements(cut, mesh);
      }
      strategies.usable.push_back(std::move(strategy));
    }
  }
  return strategies;
}

}  // namespace daglane::scheduler::sharding
