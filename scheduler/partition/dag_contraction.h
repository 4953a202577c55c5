// Merges the vertices of an acyclic graph along its edges, for as long as it stays acyclic.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace daglane::scheduler {

// Every set has a position, which rises along each edge. A merged set takes the later of the two,
// and pushes on whatever must follow it. If that reaches the set itself, there would be a cycle.
//
// The pushing has an allowance in proportion to the graph's size. Once that is spent, merges that
// would need a long search are refused, which keeps the time linear.
class Contraction {
 public:
  // Each vertex's users come after it.
  explicit Contraction(std::vector<std::vector<int>> users);

  // The vertex that stands for its set.
  int Find(int vertex);
  int64_t PositionOf(int vertex) { return positions_[Find(vertex)]; }

  // There must be an edge from the set of `from` to that of `to`.
  void TryMerge(int from, int to);

 private:
  bool Push(int from, int to);

  std::vector<std::vector<int>> users_;
  std::vector<int> parents_;
  std::vector<int64_t> positions_;
  // The sets that the current merge has pushed, and from where.
  std::vector<std::pair<int, int64_t>> pushed_;
  int64_t allowance_ = 0;
};

}  // namespace daglane::scheduler
