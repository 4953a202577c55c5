#include "scheduler/sharding/cost_model.h"

#include <algorithm>

namespace daglane::scheduler::sharding {
namespace {

bool IsLoadedAsNeeded(const Variable& variable) {
  return variable.source == Variable::Source::kWeight && !variable.pin;
}

}  // namespace

CostModel::CostModel(const Problem& problem) : problem_(problem) {
  absl::flat_hash_map<std::tuple<DType, Shape, bool, bool>, int> kinds;
  for (const Variable& variable : problem.variables) {
    const Operand& type = variable.type;
    const std::tuple kind(type.dtype, type.shape, type.plain, IsLoadedAsNeeded(variable));
    kinds_.push_back(kinds.emplace(kind, kinds.size()).first->second);
    const bool exists = variable.source != Variable::Source::kMade && !IsLoadedAsNeeded(variable);
    initial_.push_back(exists ? Number({variable.pin.value_or(ShardingSpec())}) : Number({}));
    if (variable.source == Variable::Source::kWeight && variable.pin)
      pinned_bytes_ += type.Bytes(*variable.pin, problem.mesh);
  }
}

std::optional<Charge> CostModel::Apply(const Operation& operation, const Strategy& strategy,
                                       std::span<Holdings> holdings) {
  return Apply(operation, strategy, holdings, [](int, const ShardingSpec&, const Supply&) {});
}

std::optional<Charge> CostModel::Apply(const Operation& operation, const Strategy& strategy,
                                       std::span<Holdings> holdings, Observer observe) {
  const Variable& result = problem_.variables[operation.result];
  Charge total{.price = {strategy.multiply_adds * problem_.costs.multiply_add,
                         result.type.Elements(strategy.result, problem_.mesh)}};
  auto need = [&](int variable, const ShardingSpec& layout) {
    const std::optional<Supply>& supply = Provide(variable, holdings[variable], layout);
    if (!supply) return false;
    observe(variable, layout, *supply);
    holdings[variable] = supply->after;
    total.price += supply->charge.price;
    total.bytes += supply->charge.bytes;
    return true;
  };
  for (size_t i = 0; i < operation.args.size(); ++i) {
    if (!need(operation.args[i], strategy.args[i])) return std::nullopt;
  }
  holdings[operation.result] = Number({strategy.result});
  if (result.pin) {
    if (!need(operation.result, *result.pin)) return std::nullopt;
    holdings[operation.result] = Number({*result.pin});
  }
  if (result.escapes) need(operation.result, ShardingSpec());
  return total;
}

Holdings CostModel::Number(std::vector<ShardingSpec> layouts) {
  std::ranges::sort(layouts);
  const auto [found, is_new] = numbers_.try_emplace(layouts, sets_.size());
  if (is_new) sets_.push_back(std::move(layouts));
  return found->second;
}

const std::optional<Supply>& CostModel::Provide(int variable, Holdings holdings,
                                                const ShardingSpec& wanted) {
  const auto [known, is_new] = supplies_.try_emplace({kinds_[variable], holdings, wanted});
  std::optional<Supply>& supply = known->second;
  if (!is_new) return supply;
  const Operand& type = problem_.variables[variable].type;
  std::vector<ShardingSpec> held = sets_[holdings];
  if (IsLoadedAsNeeded(problem_.variables[variable])) {
    if (std::ranges::count(held, wanted) != 0) return supply = Supply{.after = holdings};
    if (wanted.is_partial()) return supply;
    held.push_back(wanted);
    return supply = Supply{Number(held), {.bytes = type.Bytes(wanted, problem_.mesh)}};
  }
  auto steps = Reshard(type, held, wanted, problem_.mesh, problem_.costs);
  if (!steps) return supply;
  Price price;
  for (const CommSpec& step : *steps) {
    price += step.price;
    // A slice of what is held costs nothing to make again, and leaving it out saves the solver
    // many states.
    if (std::ranges::any_of(held, [&](const ShardingSpec& each) { return Covers(each, step.to); }))
      continue;
    std::erase_if(held, [&](const ShardingSpec& each) { return Covers(step.to, each); });
    held.push_back(step.to);
  }
  return supply = Supply{Number(held), {price}, *std::move(steps)};
}

}  // namespace daglane::scheduler::sharding
