#include "scheduler/partition/partitioner.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

namespace daglane::scheduler {
namespace {

using Json = nlohmann::json;
using Role = Vertex::Role;

bool Has(const Json& list, const Json& item) {
  return std::count(list.begin(), list.end(), item) != 0;
}

Role RoleOf(const Json& op, const Json& options) {
  if (op == "getitem") return Role::kProjection;
  if (op == "view" || Has(options["non_compute_ops"], op)) return Role::kComputesNothing;
  return Has(options["allowed_single_node_partition_ops"], op) ? Role::kStandsAlone
                                                               : Role::kComputes;
}

// The numbering of the groups is the proof that there is no cycle.
void RequireSound(std::span<const Vertex> vertices, const Partitioning& result) {
  std::map<int, int> backends;
  for (size_t v = 0; v < vertices.size(); ++v) {
    for (const int input : vertices[v].inputs) REQUIRE(result.group[input] <= result.group[v]);
    if (vertices[v].role == Role::kProjection) continue;
    REQUIRE(result.is_taken[v] == (vertices[v].backend != kUnsupported));
    const auto [first, is_new] = backends.emplace(result.group[v], vertices[v].backend);
    REQUIRE((is_new || (result.is_taken[v] && first->second == vertices[v].backend)));
  }
}

// Each case names its origin. Most are restated from PyTorch's tests of its partitioner.
TEST_CASE("the worked cases") {
  const Json cases = Json::parse(std::ifstream("tests/scheduler/partition_cases.json"));
  REQUIRE(cases.size() > 40);
  for (const Json& each : cases) {
    INFO(each["name"]);
    const Json& options = each["options"];
    std::vector<std::string> names;
    std::vector<Vertex> vertices;
    for (const Json& node : each["nodes"]) {
      Vertex& vertex = vertices.emplace_back();
      vertex.backend = Has(each["supported_ops"], node["op"]) ? 0 : kUnsupported;
      vertex.role = RoleOf(node["op"], options);
      for (const std::string input : node["inputs"])
        vertex.inputs.push_back(static_cast<int>(std::ranges::find(names, input) - names.begin()));
      names.push_back(node["name"]);
    }
    const Partitioning result =
        Partition(vertices, {.vertical = options["skip_horizontal_fusion"],
                             .drop_trivial = !options["allows_single_node_partition"],
                             .trim_ends = options["remove_bookend_non_compute_ops"]});
    if (each["expected_partitions"].is_null()) {
      RequireSound(vertices, result);
      continue;
    }
    std::set<std::set<std::string>> found;
    for (const std::vector<int>& partition : result.Partitions()) {
      std::set<std::string> members;
      for (const int v : partition) members.insert(names[v]);
      found.insert(members);
    }
    CHECK(found == each["expected_partitions"].get<std::set<std::set<std::string>>>());
  }
}

std::vector<Vertex> RandomDag(int seed, int backends) {
  std::mt19937 random(seed);
  std::vector<Vertex> vertices(2 + (random() % 60));
  for (size_t v = 0; v < vertices.size(); ++v) {
    vertices[v].backend = random() % 4 == 0 ? kUnsupported : static_cast<int>(random() % backends);
    for (size_t i = v == 0 ? 0 : random() % 4; i > 0; --i)
      vertices[v].inputs.push_back(static_cast<int>(random() % v));
  }
  return vertices;
}

TEST_CASE("partitions of several backends never form a cycle together") {
  const std::vector<Vertex> vertices = RandomDag(GENERATE(range(0, 200)), 3);
  for (const bool vertical : {false, true})
    RequireSound(vertices, Partition(vertices, {.vertical = vertical}));
}

TEST_CASE("one backend gets as few partitions as there can be") {
  const std::vector<Vertex> vertices = RandomDag(GENERATE(range(0, 200)), 1);
  // Each time that a path enters the backend, it needs another partition.
  std::vector<size_t> entries(vertices.size());
  for (size_t v = 0; v < vertices.size(); ++v) {
    const bool supported = vertices[v].backend == 0;
    entries[v] = supported ? 1 : 0;
    for (const int input : vertices[v].inputs)
      entries[v] = std::max(entries[v],
                            entries[input] + (supported && vertices[input].backend != 0 ? 1 : 0));
  }
  CHECK(Partition(vertices).Partitions().size() == std::ranges::max(entries));
}

TEST_CASE("a long ladder, on which every merge must be searched for cycles") {
  std::vector<Vertex> vertices(1);
  for (int rung = 0; rung < 30'000; ++rung) {
    const int spine = std::max(3 * rung - 2, 0);
    vertices.push_back({0, {spine}});
    vertices.push_back({kUnsupported, {(3 * rung) + 1}});
    vertices.push_back({0, {(3 * rung) + 1}});
  }
  const Partitioning result = Partition(vertices, {.vertical = true});
  for (size_t v = 1; v < vertices.size(); ++v) {
    if (result.group[vertices[v].inputs[0]] > result.group[v])
      FAIL("vertex " << v << " is too early");
  }
  CHECK(result.group[1] == result.group[vertices.size() - 3]);
}

}  // namespace
}  // namespace daglane::scheduler
