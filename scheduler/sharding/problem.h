// What the solver is asked: to give each operation on a mesh one of its strategies.
#pragma once

#include "scheduler/sharding/reshard.h"
#include "scheduler/sharding/strategies.h"

namespace daglane::scheduler::sharding {

struct Variable {
  enum class Source : uint8_t {
    // An operation's result.
    kMade,
    // It reaches every actor whole, at a cost that no choice changes.
    kOutside,
    // A constant, which can be loaded in any layout and counts against the budget.
    kWeight,
  };

  Operand type;
  Source source = Source::kMade;
  // It is brought into this layout as soon as it exists, and every other comes from that.
  std::optional<ShardingSpec> pin;
  // Something outside the mesh reads it, so it is made whole as soon as it exists.
  bool escapes = false;
};

struct Operation {
  // Positions of variables.
  std::vector<int> args;
  int result = 0;
  Strategies strategies;
};

struct Problem {
  Mesh mesh;
  Costs costs;
  std::vector<Variable> variables;
  // Each comes after those whose results it reads.
  std::vector<Operation> operations;
};

}  // namespace daglane::scheduler::sharding
