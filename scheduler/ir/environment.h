// What the compiler is told of the world, since it does no I/O itself.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/value/value_type.h"
#include "daglane/v1/cluster.pb.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

struct Environment {
  v1::Cluster cluster;
  // The actors that are running already. They hold their GPUs, and a graph may name them.
  std::vector<v1::Placement> residents;
  // The types of the constants that are files, by name. One that is missing is of unknown type.
  absl::flat_hash_map<std::string, ValueType> file_types;
};

}  // namespace daglane::scheduler
