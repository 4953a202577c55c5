// The ways in which the actors of a mesh can share a built-in op without talking to each other.
#pragma once

#include "core/ops/shape_inference.h"
#include "scheduler/sharding/sharding_spec.h"

namespace daglane::scheduler::sharding {

struct Strategy {
  // What each axis of the mesh is given to, such as "batch+column".
  std::string name;
  std::vector<ShardingSpec> args;
  ShardingSpec result;
  // Those of one actor.
  double multiply_adds = 0;
};

struct Strategies {
  // The first is always "replicated".
  std::vector<Strategy> usable;
  // For `linear`, the others, each with the reason.
  std::vector<std::string> dropped;
};

// The operands have passed the op's rules.
//
// Where the result of `linear` is a partial sum, its bias must go into only one of the terms.
Strategies GenerateStrategies(Op op, std::span<const Operand> args, const Operand& result,
                              std::optional<int64_t> dim, const Mesh& mesh);

}  // namespace daglane::scheduler::sharding
