// Text in, text out: graphs and clusters as YAML, and plans as short strings.
#pragma once

#include <string>
#include <string_view>

#include "daglane/v1/plan.pb.h"
#include "scheduler/ir/environment.h"
#include "tests/support/status.h"

namespace daglane::testing {

// Two nodes with two GPUs each. Their UUIDs repeat, as a GPU is known by its node too.
inline constexpr std::string_view kTwoNodes =
    "nodes: [{name: n0, gpus: [A, B]}, {name: n1, gpus: [A, B]}]";

v1::GraphDef ParseGraph(std::string_view graph);
scheduler::Environment ParseCluster(std::string_view cluster);

// Errors start with "g.yaml:LINE:COLUMN: ".
absl::StatusOr<v1::Plan> CompileText(std::string_view graph, std::string_view cluster = kTwoNodes);

// "a=n0:A b=n1".
std::string ShowPlacement(const v1::Plan& plan);
// "x>a:shm y>b:nccl", by value and reader.
std::string ShowEdges(const v1::Plan& plan);
// "<x y >y": receive x, run y, send y. "a+b*c" is a partition, in which b and c are a chain.
std::string ShowProgram(const v1::Plan& plan, int actor);

}  // namespace daglane::testing
