// Dynamic programming over the operations in order. What is to come depends only on the layouts in
// which the live values are held, so for each such state only the frontier of time against memory
// matters. That is exact for chains and for residual branches alike.
#include "scheduler/sharding/solver.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace daglane::scheduler::sharding {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

// Roughly how many holdings one search may handle. Past its share of that, a step keeps only some
// of its partial plans.
constexpr double kEffort = 2e8;
constexpr double kMostKept = 50'000;

// A plan for the operations so far.
struct Partial {
  // A position in the step's states.
  int state = 0;
  Charge charge;
  // What it extends, and with which strategy.
  int parent = 0;
  int choice = 0;
};

class Search {
 public:
  enum class Goal : uint8_t { kTime, kMemory };

  Search(const Problem& problem, Goal goal, double budget)
      : problem_(problem),
        goal_(goal),
        budget_(budget),
        cost_model_(problem),
        holdings_(cost_model_.initial()),
        last_uses_(problem.variables.size()),
        is_live_(problem.variables.size()),
        least_to_come_(problem.operations.size() + 1),
        most_to_come_(problem.operations.size() + 1) {
    Foresee();
  }

  std::optional<Solution> Run() && {
    states_.emplace_back();
    partials_.push_back({.charge = {.bytes = cost_model_.pinned_bytes()}});
    for (size_t step = 0; step < problem_.operations.size(); ++step) {
      Extend(step);
      if (partials_.empty()) return std::nullopt;
      Thin(step + 1);
      auto& links = history_.emplace_back(partials_.size());
      std::ranges::transform(partials_, links.begin(), [](const Partial& partial) {
        return std::pair(partial.parent, partial.choice);
      });
    }
    const auto best =
        std::ranges::min_element(partials_, {}, std::bind_front(&Search::Score, this));
    Solution solution{std::vector<int>(history_.size()), best->charge.price.seconds,
                      best->charge.bytes, is_optimal_};
    int position = static_cast<int>(best - partials_.begin());
    for (size_t step = history_.size(); step-- > 0;)
      std::tie(position, solution.choices[step]) = history_[step][position];
    return solution;
  }

 private:
  // Finds how long each variable matters, and bounds on the memory that is still to be taken.
  void Foresee() {
    const std::vector<Operation>& operations = problem_.operations;
    std::vector<bool> seen(problem_.variables.size());
    for (size_t step = 0; step < operations.size(); ++step) {
      for (size_t i = 0; i < operations[step].args.size(); ++i) {
        const int arg = operations[step].args[i];
        const Variable& variable = problem_.variables[arg];
        last_uses_[arg] = step;
        if (variable.source != Variable::Source::kWeight || variable.pin) continue;
        double least = variable.type.Bytes({}, problem_.mesh);
        most_to_come_[step] += least;
        for (const Strategy& strategy : operations[step].strategies.usable)
          least = std::min(least, variable.type.Bytes(strategy.args[i], problem_.mesh));
        if (!seen[arg]) least_to_come_[step] += least;
        seen[arg] = true;
      }
    }
    for (std::vector<double>* bound : {&least_to_come_, &most_to_come_})
      std::partial_sum(bound->rbegin(), bound->rend(), bound->rbegin());
  }

  double Score(const Partial& partial) const {
    return goal_ == Goal::kTime ? partial.charge.price.weight() : partial.charge.bytes;
  }

  // The variables whose holdings matter after `step`.
  std::vector<int> LiveAfter(size_t step) {
    const Operation& operation = problem_.operations[step];
    std::vector<int> live = live_;
    auto touch = [&](int variable) {
      if (!is_live_[variable]) live.push_back(variable);
      is_live_[variable] = true;
    };
    std::ranges::for_each(operation.args, touch);
    touch(operation.result);
    std::erase_if(live, [&](int variable) { return last_uses_[variable] <= step; });
    return live;
  }

  // Tries every strategy after every partial plan. Those of one state are side by side.
  void Extend(size_t step) {
    const Operation& operation = problem_.operations[step];
    std::vector<int> live = LiveAfter(step);
    absl::flat_hash_map<std::vector<Holdings>, int> states;
    std::vector<Holdings> after(live.size());
    std::vector<Partial> extended;
    for (int first = 0, end = 1; first < std::ssize(partials_); first = end++) {
      while (end < std::ssize(partials_) && partials_[end].state == partials_[first].state) ++end;
      for (int choice = 0; choice < std::ssize(operation.strategies.usable); ++choice) {
        for (const int arg : operation.args) holdings_[arg] = cost_model_.initial()[arg];
        for (size_t i = 0; i < live_.size(); ++i)
          holdings_[live_[i]] = states_[partials_[first].state][i];
        const std::optional<Charge> charge =
            cost_model_.Apply(operation, operation.strategies.usable[choice], holdings_);
        if (!charge) continue;
        std::ranges::transform(live, after.begin(),
                               [&](int variable) { return holdings_[variable]; });
        const int state = states.try_emplace(after, states.size()).first->second;
        for (int parent = first; parent < end; ++parent) {
          Partial next{state, partials_[parent].charge, parent, choice};
          next.charge.price += charge->price;
          next.charge.bytes += charge->bytes;
          if (next.charge.bytes + least_to_come_[step + 1] <= budget_) extended.push_back(next);
        }
      }
    }
    live_ = std::move(live);
    states_.resize(states.size());
    for (const auto& [holdings, state] : states) states_[state] = holdings;
    KeepFrontiers(std::move(extended), budget_ - most_to_come_[step + 1]);
  }

  // Of the plans with one state, keeps those that no other beats in both time and memory. Below
  // `ample`, memory makes no difference, since whatever follows will fit.
  void KeepFrontiers(std::vector<Partial> plans, double ample) {
    std::ranges::sort(plans, {}, [&](const Partial& plan) {
      return std::tuple(plan.state, std::max(plan.charge.bytes, ample), Score(plan),
                        plan.charge.bytes, plan.parent, plan.choice);
    });
    partials_.clear();
    for (const Partial& plan : plans) {
      if (partials_.empty() || partials_.back().state != plan.state ||
          Score(plan) < Score(partials_.back()))
        partials_.push_back(plan);
    }
  }

  // If there are too many for `step`, sorts them into bands by memory and keeps the best of each.
  void Thin(size_t step) {
    if (step == problem_.operations.size()) return;
    const double each = static_cast<double>(problem_.operations[step].strategies.usable.size() *
                                            (live_.size() + 8) * problem_.operations.size());
    const auto room = static_cast<size_t>(std::clamp(kEffort / each, 2.0, kMostKept));
    if (partials_.size() <= room) return;
    is_optimal_ = false;
    std::ranges::stable_sort(partials_, {}, [&](const Partial& plan) {
      return std::pair(plan.charge.bytes, Score(plan));
    });
    // The smallest always stays, as it is the likeliest to fit.
    std::vector<Partial> kept = {partials_[0]};
    const std::span rest = std::span(partials_).subspan(1);
    const auto bands = static_cast<size_t>(std::sqrt(room - 1));
    for (size_t band = 0; band < bands; ++band) {
      const auto begin = rest.begin() + static_cast<ptrdiff_t>(rest.size() * band / bands);
      const auto end = rest.begin() + static_cast<ptrdiff_t>(rest.size() * (band + 1) / bands);
      std::ranges::stable_sort(begin, end, {}, std::bind_front(&Search::Score, this));
      std::copy_n(begin, (room - 1) / bands, std::back_inserter(kept));
    }
    std::ranges::stable_sort(kept, {}, &Partial::state);
    partials_ = std::move(kept);
  }

  const Problem& problem_;
  Goal goal_;
  double budget_;
  CostModel cost_model_;
  // These are by variable. The first is scratch space.
  std::vector<Holdings> holdings_;
  std::vector<size_t> last_uses_;
  std::vector<bool> is_live_;
  // By step.
  std::vector<double> least_to_come_;
  std::vector<double> most_to_come_;
  std::vector<std::vector<std::pair<int, int>>> history_;
  // A state is the holdings of each live variable.
  std::vector<int> live_;
  std::vector<std::vector<Holdings>> states_;
  std::vector<Partial> partials_;
  bool is_optimal_ = true;
};

}  // namespace

std::optional<Solution> Solve(const Problem& problem, double budget) {
  if (auto fastest = Search(problem, Search::Goal::kTime, budget).Run()) return fastest;
  std::optional<Solution> smallest = Search(problem, Search::Goal::kMemory, kNoLimit).Run();
  if (smallest) smallest->is_optimal = false;
  return smallest;
}

}  // namespace daglane::scheduler::sharding
