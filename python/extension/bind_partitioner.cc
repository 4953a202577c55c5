#include "python/extension/bind_partitioner.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "scheduler/partition/partitioner.h"

namespace daglane::python {
namespace {

namespace nb = nanobind;
using scheduler::Vertex;

std::vector<std::vector<int>> Partition(
    const std::vector<std::tuple<int, std::vector<int>, Vertex::Role>>& listed, bool drop_trivial) {
  std::vector<Vertex> vertices;
  vertices.reserve(listed.size());
  for (const auto& [backend, inputs, role] : listed) {
    if (std::ranges::any_of(inputs,
                            [&](int input) { return input < 0 || input >= std::ssize(vertices); }))
      throw nb::value_error("a vertex must come after its inputs");
    vertices.push_back({backend, inputs, role});
  }
  return scheduler::Partition(vertices, {.drop_trivial = drop_trivial, .trim_ends = drop_trivial})
      .Partitions();
}

}  // namespace

void BindPartitioner(nb::module_& module) {
  nb::enum_<Vertex::Role>(module, "Role")
      .value("COMPUTES", Vertex::Role::kComputes)
      .value("STANDS_ALONE", Vertex::Role::kStandsAlone)
      .value("COMPUTES_NOTHING", Vertex::Role::kComputesNothing)
      .value("PROJECTION", Vertex::Role::kProjection);
  module.def("partition", &Partition, nb::arg("vertices"), nb::arg("drop_trivial") = false);
}

}  // namespace daglane::python
