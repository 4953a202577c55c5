// Partitioning by capability: finds sets of vertices that one backend can run, such that collapsing
// every set leaves no cycle. It knows nothing of Daglane's graphs, so importers use it too.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace daglane::scheduler {

inline constexpr int kUnsupported = -1;

struct Vertex {
  enum class Role : uint8_t {
    kComputes,
    // Worth a partition even with no other.
    kStandsAlone,
    // A view, say.
    kComputesNothing,
    // An item of its first input. It goes wherever that goes, whatever its own backend.
    kProjection,
  };

  // Who can run it, from 0.
  int backend = kUnsupported;
  // Vertices that come before it.
  std::vector<int> inputs;
  Role role = Role::kComputes;
};

struct PartitionOptions {
  // Merges only along edges. Otherwise there are as few partitions as there can be for one backend.
  bool vertical = false;
  // Leaves out the partitions that have at most one vertex that computes.
  bool drop_trivial = false;
  // Leaves out what computes nothing at either end of a partition.
  bool trim_ends = false;
};

struct Partitioning {
  // For each vertex, its group: a partition, or what is in none, with its projections. Groups are
  // numbered in an order in which they can run, unless some have been trimmed or dropped.
  std::vector<int> group;
  // For each vertex, whether it is in a partition.
  std::vector<bool> is_taken;

  // The vertices of each partition.
  std::vector<std::vector<int>> Partitions() const;
};

// Takes time in proportion to the number of vertices and edges, apart from one sort.
Partitioning Partition(std::span<const Vertex> vertices, const PartitionOptions& options = {});

}  // namespace daglane::scheduler
