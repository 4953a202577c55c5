// Part of placement: which actors should be near one another.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/ir/graph.h"

namespace daglane::scheduler {

// All that flows between two actors, in either direction. `a` may be kClient.
struct Traffic {
  int a;
  int b;
  // Known or guessed, for one execution.
  double bytes = 0;
  // A hint needs them on one GPU, or on two.
  bool same_gpu = false;
  bool different_gpus = false;
};

// The size of a value, or a guess at it.
double GuessBytes(const GraphValue& value);

// Heaviest first.
std::vector<Traffic> MeasureTraffic(const ValidatedGraph& graph);

inline constexpr int kAnyNode = -1;

struct ActorGroup {
  std::vector<int> actors;
  // The node to which one of them, or the client, ties the group.
  int node = kAnyNode;
  // Their GPU demands together.
  int64_t demand = 0;
};

// Takes one group for each actor, and joins them along the heaviest traffic first, for as long as
// what is joined can fit on one node. `room` is what each node has free. The client is on node 0.
std::vector<ActorGroup> JoinGroups(std::vector<ActorGroup> groups, std::span<const Traffic> traffic,
                                   std::span<const int64_t> room);

}  // namespace daglane::scheduler
