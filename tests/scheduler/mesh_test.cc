// Sharding, from a graph file to its plan.
#include <catch2/catch_approx.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "scheduler/compile.h"
#include "tests/scheduler/compile_text.h"

namespace daglane::testing {
namespace {

using Changes = std::vector<std::pair<std::string, std::string>>;

constexpr std::string_view kPerceptron = R"(
actors: [{name: a}, {name: b}, {name: c}, {name: d}]
meshes: [{name: m, actors: [a, b, c, d], costs: {multiply_add: 1e-10, collective: 1e-5, byte: 1e-9}}]
inputs: [{name: x, dtype: float32, shape: [64, 256]}]
constants: [{name: w1, file: w1.npy}, {name: w2, file: w2.npy}]
tasks:
  - {name: up, mesh: m, op: linear, args: [x, w1]}
  - {name: h, mesh: m, op: relu, args: [up]}
  - {name: down, mesh: m, op: linear, args: [h, w2]}
outputs: [down]
)";

absl::StatusOr<v1::Plan> PlanWith(const Changes& changes) {
  scheduler::Environment environment = ParseCluster(kTwoNodes);
  environment.file_types = {{"w1", {DType::kFloat32, Shape{1024, 256}}},
                            {"w2", {DType::kFloat32, Shape{256, 1024}}}};
  return scheduler::Compile(ParseGraph(absl::StrReplaceAll(kPerceptron, changes)), environment);
}

Changes ShmBudget(int64_t bytes) {
  return {{"costs:", absl::StrCat("memory_budget: ", bytes, ", costs:")}};
}

// The strategies, each followed by its collectives.
std::string Show(const v1::Sharding& sharding) {
  return absl::StrJoin(sharding.choices(), " ", [](std::string* out, const auto& choice) {
    *out += choice.strategy();
    for (const auto& transfer : choice.transfers()) {
      if (transfer.op() != "slice") absl::StrAppend(out, "/", transfer.op());
    }
  });
}

void Expect(const Changes& changes, std::string_view shown, double microseconds, int64_t bytes) {
  const v1::Sharding sharding = Must(PlanWith(changes)).shardings(0);
  CHECK(Show(sharding) == shown);
  CHECK(sharding.seconds() * 1e6 == Catch::Approx(microseconds).epsilon(1e-12));
  CHECK(sharding.weight_bytes() == bytes);
  CHECK(sharding.is_optimal());
}

TEST_CASE("a perceptron is cut by batch, or if its weights do not fit, by column and then row") {
  for (const Changes& roomy : {Changes(), ShmBudget(2'097'152)})
    Expect(roomy, "batch dim0 batch/all_gather", 898.0128, 2'097'152);
  for (const int64_t budget : {524'288, 1'310'720, 2'097'151})
    Expect(ShmBudget(budget), "column dim1 row/all_reduce", 947.1648, 524'288);
  CHECK(Complaint(PlanWith(ShmBudget(524'287))) ==
        "meshes[0].memory_budget: the weights on 'm' do not fit in 524287 bytes for each actor. "
        "The smallest budget that would do is 524288.");
}

TEST_CASE("pins force the slower plans") {
  Changes columns = ShmBudget(524'288);
  columns.emplace_back("args: [up]", "args: [up], layout: [R, R]");
  Expect(columns, "column dim1/all_gather column/all_gather", 1104.6208, 524'288);
  Expect({{"collective: 1e-5", "collective: 1"}}, "replicated replicated replicated", 3355.4432,
         2'097'152);
}

TEST_CASE("each actor is given only its own shard of a weight") {
  const v1::Plan plan = Must(PlanWith(ShmBudget(524'288)));
  std::string cuts;
  for (const v1::PlannedTask& task : plan.tasks()) {
    if (task.op() != "linear") continue;
    const v1::Cut& cut = plan.values(task.args(1)).cuts(0);
    absl::StrAppend(&cuts, plan.actors(task.actor()).name(), cut.dim(), cut.index(), cut.count(),
                    " ");
  }
  CHECK(cuts == "a004 a104 b014 b114 c024 c124 d034 d134 ");
}

TEST_CASE("a strategy whose sizes do not divide is dropped, and the plan says so") {
  for (const std::string rows : {"63", "-1"}) {
    const v1::Sharding sharding = Must(PlanWith({{"[64,", "[" + rows + ","}})).shardings(0);
    CHECK(Show(sharding) == "column dim1 row/all_reduce");
    CHECK(absl::StrJoin(sharding.choices(0).dropped(), "|") ==
          "batch: [" + rows + ", 256] does not divide as S0,R");
  }
}

TEST_CASE("the parts of a pinned result can be outputs, and then nothing gathers them") {
  const v1::Plan plan =
      Must(PlanWith({{"[h, w2]", "[h, w2], layout: [S0, R]"}, {"[down]", "[down.0, down.3]"}}));
  CHECK(plan.shardings(0).received_bytes() == 0);
  CHECK(plan.communicators().empty());
  CHECK(plan.values(plan.outputs(1)).shape().dims(0) == 16);
}

TEST_CASE("parts, and folds that declare their type, can go into a mesh again") {
  for (const std::string first : {"op: relu, args: [down.1]",
                                  "op: reduce, args: [down.0, down.1], reducer: {name: sum}, "
                                  "returns: [{dtype: float32, shape: [16, 256]}]"}) {
    const v1::Plan plan = Must(
        PlanWith({{"[h, w2]", "[h, w2], layout: [S0, R]"},
                  {"outputs: [down]",
                   "  - {name: part, " + first +
                       "}\n  - {name: y, mesh: m, op: linear, args: [part, w1]}\noutputs: [y]"}}));
    CHECK(absl::StrJoin(plan.values(plan.outputs(0)).shape().dims(), ",") == "16,1024");
  }
}

TEST_CASE("a fault in a mesh is located in the file") {
  CHECK_THAT(Complaint(CompileText(absl::StrReplaceAll(kPerceptron, {{"c, d]", "c, c]"}}))),
             ContainsSubstring("g.yaml:3:"));
}

TEST_CASE("the default costs follow from where the actors are") {
  auto byte = [](const std::string& last) {
    return Must(PlanWith({{", byte: 1e-9", ""},
                          {"{name: a}", "{name: a, node: n0}"},
                          {"{name: d}", last}}))
        .shardings(0)
        .mesh()
        .costs()
        .byte();
  };
  CHECK(byte("{name: d}") < byte("{name: d, node: n1}") / 2);
}

TEST_CASE("faults in meshes and layouts") {
  const std::vector<std::tuple<std::string, std::string, std::string>> faults = {
      {"h, mesh: m", "h, mesh: n", "tasks[1].mesh: there is no mesh called 'n'."},
      {"h, mesh: m", "h, actor: a, mesh: m", "takes an 'actor' or a 'mesh', not both"},
      {"op: relu", "method: F", "'a' has no class"},
      {"op: relu", "op: all_reduce", "all_reduce cannot be sharded"},
      {"[a, b, c, d]", "[a, b, c, a]", "meshes[0].actors[3]: 'a' already has a rank"},
      {"[a, b, c, d]", "[]", "a mesh needs from 1 to 256 actors"},
      {"costs:", "shape: [2, 3], costs:", "has room for 6 actors, but 'm' lists 4"},
      {"costs:", "shape: [1, 2, 2], costs:", "one or two sizes"},
      {"costs:", "memory_budget: -1, costs:", "cannot be negative"},
      {"byte: 1e-9", "byte: -1", "a cost is in seconds"},
      {", shape: [64, 256]", "",
       "tasks[0]: a mesh needs the dtype and shape of 'x'. Give the input both."},
      {"[up]", "[up], layout: [S0]",
       "tasks[1].layout: 'h' cannot have this layout: the layout is for 1 dimension, but the "
       "tensor has 2."},
      {"[up]", "[up], layout: [S0, S0]", "uses axis 0 of the mesh twice"},
      {"[up]", "[up], layout: [R, S1]", "the mesh is a line"},
      {"[up]", "[up], layout: [R, s2]", "but not 's2'"},
      {"[up]", "[up], layout: [R, R, P0]",
       "tasks[1]: 'h' asks for a partial sum where no strategy gives one"},
      {"[up]", "[up], arg_layouts: [[R, R]]", "only a method on a mesh takes arg_layouts"},
      {"[up]", "[up], returns: [{dtype: int8}]", "the type of an op's result is worked out"},
      {"[64, 256]", "[62, 256], layout: [S0, R]", "[62, 256] does not divide as S0,R"},
      {"[64, 256]", "[64, 256], layout: [R, R, P0]", "'x' is not made on the mesh"},
      {"outputs: [down]", "  - {name: y, op: relu, args: [down], layout: [R, R]}\noutputs: [y]",
       "'y' has a layout, but is on no mesh"}};
  for (const auto& [before, after, said] : faults)
    CHECK_THAT(Complaint(PlanWith({{before, after}})), ContainsSubstring(said));
}

}  // namespace
}  // namespace daglane::testing
