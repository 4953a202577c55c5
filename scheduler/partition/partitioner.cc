#include "scheduler/partition/partitioner.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "scheduler/partition/dag_contraction.h"

namespace daglane::scheduler {
namespace {

using Role = Vertex::Role;

// Vertices with equal keys form a group, and groups can run in the order of their keys.
using Key = std::tuple<int64_t, int, int>;

// For each vertex, the one that it is glued to: itself, unless it is a projection.
std::vector<int> Glue(std::span<const Vertex> vertices) {
  std::vector<int> host(vertices.size());
  for (int v = 0; const Vertex& vertex : vertices) {
    host[v] =
        vertex.role == Role::kProjection && !vertex.inputs.empty() ? host[vertex.inputs[0]] : v;
    ++v;
  }
  return host;
}

// A level never rises along an edge, and falls on entering a backend from anywhere else. So a path
// that leaves a backend's vertices of one level can never come back to them.
std::vector<Key> KeysByLevel(std::span<const Vertex> vertices, std::span<const int> host) {
  std::vector<int> levels(vertices.size());
  std::vector<Key> keys(vertices.size());
  for (int v = static_cast<int>(vertices.size()); v-- > 0;) {
    if (host[v] != v) continue;
    const int backend = vertices[v].backend;
    for (const int input : vertices[v].inputs) {
      const bool enters = backend != kUnsupported && vertices[host[input]].backend != backend;
      levels[host[input]] = std::max(levels[host[input]], levels[v] + (enters ? 1 : 0));
    }
    keys[v] = backend == kUnsupported ? Key(-levels[v], 1, v) : Key(-levels[v], 0, backend);
  }
  return keys;
}

// From last to first, each vertex joins those of its users that it can.
std::vector<Key> KeysByContraction(std::span<const Vertex> vertices, std::span<const int> host) {
  const int size = static_cast<int>(vertices.size());
  std::vector<std::vector<int>> users(size);
  for (int v = 0; v < size; ++v) {
    if (host[v] != v) continue;
    for (const int input : vertices[v].inputs) users[host[input]].push_back(v);
  }
  Contraction contraction(users);
  for (int v = size; v-- > 0;) {
    if (vertices[v].backend == kUnsupported) continue;
    for (const int user : users[v]) {
      if (vertices[user].backend == vertices[v].backend) contraction.TryMerge(v, user);
    }
  }
  std::vector<Key> keys(size);
  for (int v = 0; v < size; ++v) keys[v] = {contraction.PositionOf(v), 0, contraction.Find(v)};
  return keys;
}

bool Computes(const Vertex& vertex) { return vertex.role <= Role::kStandsAlone; }

// A vertex stays if, within its partition, something that computes comes both before and after it.
void TrimEnds(std::span<const Vertex> vertices, std::span<const int> host, Partitioning& result) {
  const int size = static_cast<int>(vertices.size());
  std::vector<bool> follows(size);
  std::vector<bool> precedes(size);
  for (int v = 0; v < size; ++v) {
    follows[v] = Computes(vertices[v]) || std::ranges::any_of(vertices[v].inputs, [&](int input) {
                   return result.group[input] == result.group[v] && follows[input];
                 });
  }
  for (int v = size; v-- > 0;) {
    if (Computes(vertices[v])) precedes[v] = true;
    for (const int input : vertices[v].inputs) {
      if (precedes[v] && result.group[input] == result.group[v]) precedes[input] = true;
    }
  }
  for (int v = 0; v < size; ++v) {
    if (!follows[host[v]] || !precedes[host[v]]) result.is_taken[v] = false;
  }
}

void DropTrivial(std::span<const Vertex> vertices, Partitioning& result) {
  std::vector<int> worth(vertices.size());
  for (size_t v = 0; v < vertices.size(); ++v)
    worth[result.group[v]] += vertices[v].role == Role::kStandsAlone ? 2
                              : Computes(vertices[v])                ? 1
                                                                     : 0;
  for (size_t v = 0; v < vertices.size(); ++v) {
    if (worth[result.group[v]] < 2) result.is_taken[v] = false;
  }
}

}  // namespace

Partitioning Partition(std::span<const Vertex> vertices, const PartitionOptions& options) {
  const std::vector<int> host = Glue(vertices);
  const std::vector<Key> keys =
      options.vertical ? KeysByContraction(vertices, host) : KeysByLevel(vertices, host);
  auto key_of = [&](int v) -> const Key& { return keys[host[v]]; };
  std::vector<int> order(vertices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, key_of);

  Partitioning result{std::vector<int>(order.size()), std::vector<bool>(order.size())};
  for (int i = 0, group = 0; i < std::ssize(order); ++i) {
    if (i > 0 && key_of(order[i]) != key_of(order[i - 1])) ++group;
    result.group[order[i]] = group;
    result.is_taken[order[i]] = vertices[host[order[i]]].backend != kUnsupported;
  }
  if (options.trim_ends) TrimEnds(vertices, host, result);
  if (options.drop_trivial) DropTrivial(vertices, result);
  return result;
}

std::vector<std::vector<int>> Partitioning::Partitions() const {
  std::vector<std::vector<int>> members(group.size());
  for (int v = 0; v < std::ssize(group); ++v) {
    if (is_taken[v]) members[group[v]].push_back(v);
  }
  std::erase_if(members, [](const std::vector<int>& each) { return each.empty(); });
  return members;
}

}  // namespace daglane::scheduler
