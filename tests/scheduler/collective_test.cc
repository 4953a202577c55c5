#include "absl/strings/str_cat.h"
#include "scheduler/verify/verify.h"
#include "tests/scheduler/compile_text.h"

namespace daglane::testing {
namespace {

// Each of its tasks starts on line 13.
absl::StatusOr<v1::Plan> WithTasks(std::string_view tasks, std::string_view outputs = "t.0") {
  return CompileText(absl::StrCat(R"(actors:
  - {name: a, cpp: "l.so:C", node: n0, gpu_ids: [0]}
  - {name: b, cpp: "l.so:C", node: n1, gpu_ids: [0], num_gpus: 0.5}
  - {name: c, node: n1, gpu_ids: [0], num_gpus: 0.5}
groups: [{name: tp, actors: [a, b]}]
inputs: [{name: x, dtype: int32, shape: [4, 3]}, {name: y, dtype: int32, shape: [-1, 2]}]
outputs: [)",
                                  outputs, R"(]
tasks:
  - {name: p, actor: a, op: identity, args: [x]}
  - {name: q, actor: b, op: identity, args: [x]}
  - {name: r, actor: c, op: identity, args: [x]}
  - {name: s, actor: c, op: identity, args: [y]}
)",
                                  tasks));
}

const v1::PlannedTask& TaskNamed(const v1::Plan& plan, std::string_view name) {
  const auto found = std::ranges::find(plan.tasks(), name, &v1::PlannedTask::name);
  REQUIRE(found != plan.tasks().end());
  return *found;
}

TEST_CASE("a collective that cannot work is refused, with its place and cause") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"all_reduce, args: [p, s]",
       "actor 'c' gives int32[-1, 2] in 's', but the ranks before it give int32[4, 3]"},
      {"all_reduce, args: [r, s]", "two are on 'c'"},
      {"all_reduce, args: [p, x]", "'x' is on no actor"},
      {"all_reduce, args: [t.0]", "the graph has a cycle"},
      {"all_reduce, args: []", "at least one argument"},
      {"all_reduce, actor: a, args: [p]", "so it takes none"},
      {"all_reduce, group: tp, args: [p]", "a group is for method calls"},
      {"all_reduce, args: [p, q], attrs: {scale: 0.5}", "int32 cannot be scaled by 0.5"},
      {"all_reduce, args: [p, q], attrs: {reduce: mean}", "'mean' is not defined for int32"},
      {"all_reduce, args: [p, q], attrs: {dim: 0}", "it takes no 'dim', only reduce, scale"},
      {"all_reduce, args: [p, q], attrs: {groups: [[0]]}", "rank 1 is in none of the groups"},
      {"all_reduce, args: [p, q], attrs: {groups: [[0, 1], [1]]}", "rank 1 is in groups twice"},
      {"all_reduce, args: [p, q], attrs: {groups: [[0, 2]]}", "ranks from 0 to 1"},
      {"all_reduce, args: [p, q], attrs: {groups: [0, 1]}", "lists of ranks"},
      {"all_gather, args: [p, q, r], attrs: {groups: [[0], [1, 2]]}", "may differ in size"},
      {"all_gather, args: [p, q], attrs: {dim: -3}", "has no dimension -3"},
      {"reduce_scatter, args: [p, q], attrs: {dim: 1}",
       "dimension 1 of int32[4, 3] does not divide among 2"},
      {"reduce_scatter, args: [p, q], attrs: {shard_count: 4}", "the group has 2 ranks"},
      {"broadcast, args: [p, q], attrs: {root: 2}", "root takes ranks from 0 to 1"},
      {"collective_permute, args: [p, q]", "it needs pairs"},
      {"collective_permute, args: [p, q], attrs: {pairs: [[0, 1], [1, 1]]}",
       "the target of two pairs"},
      {"collective_permute, args: [p, q], attrs: {pairs: [[0, 1], [0, 0]]}",
       "the source of two pairs"}};
  for (const auto& [task, said] : cases) {
    CHECK_THAT(Complaint(WithTasks("  - {name: t, op: " + task + "}").status()),
               ContainsSubstring("g.yaml:13:") && ContainsSubstring(said));
  }
}

TEST_CASE("so is a fold") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"args: [p]", "needs a reducer"},
      {"args: [x], reducer: {name: sum}", "needs an 'actor'"},
      {"args: [r], reducer: {name: top_j}", "Did you mean 'top_k'?"},
      {"args: [p, r, q], reducer: {name: mine}", "cannot fold on 'c'"},
      {"args: [p], reducer: {name: top_k, params: {k: 0}}", "k must be an integer, 1 or more"},
      {"args: [p], reducer: {name: histogram, params: {edges: [1, 1]}}", "numbers that rise"},
      {"args: [p], reducer: {name: sum, params: {k: 1}}", "takes no params"}};
  for (const auto& [task, said] : cases) {
    CHECK_THAT(Complaint(WithTasks("  - {name: t, op: reduce, " + task + "}", "t").status()),
               ContainsSubstring("g.yaml:13:") && ContainsSubstring(said));
  }
}

TEST_CASE("calls in a group that would wait for ever are refused") {
  CHECK_THAT(Complaint(WithTasks("  - {name: t, actor: a, method: F, group: tp}", "t").status()),
             ContainsSubstring("'t' would wait for ever, as 'b' makes 0 calls in group 'tp'"));
  CHECK_THAT(
      Complaint(WithTasks(R"(  - {name: u, actor: a, method: F, group: tp}
  - {name: v, actor: b, method: G, args: [u]}
  - {name: t, actor: b, method: F, group: tp})",
                          "t, v")
                    .status()),
      ContainsSubstring(
          "cycle: 'u' runs together with 't', which runs on 'b' after 'v', which reads 'u'"));
}

TEST_CASE("the backend follows placement, and the plan says why") {
  const v1::Plan plan =
      Must(WithTasks(R"(  - {name: t, op: all_gather, args: [p, q], attrs: {dim: 1}}
  - {name: u, op: all_reduce, args: [t.0, t.1], attrs: {reduce: and}}
  - {name: v, op: all_reduce, args: [q, r]})",
                     "u.0, v.1"));
  CHECK(TaskNamed(plan, "t.1").meeting().has_nccl());
  CHECK(plan.values(TaskNamed(plan, "u.0").results(0)).shape().dims(1) == 6);
  CHECK(TaskNamed(plan, "u.1").meeting().reason() ==
        "NCCL lacks the reduction 'and', so tensors go through shared memory within each node, and "
        "TCP between them.");
  CHECK(TaskNamed(plan, "v.0").meeting().reason() ==
        "'b' and 'c' share a GPU, so tensors go through shared memory.");
}

TEST_CASE("the verifier knows that a collective waits for its ranks") {
  v1::Plan plan = Must(WithTasks(R"(  - {name: t, op: all_reduce, args: [p, q]}
  - {name: u, op: all_gather, args: [p, q]})",
                                 "t.0, u.0"));
  CHECK(ShowProgram(plan, 1).ends_with("t.1 u.1"));
  auto& steps = *plan.mutable_programs(1)->mutable_steps();
  steps.SwapElements(steps.size() - 2, steps.size() - 1);
  CHECK(
      Complaint(scheduler::VerifyPlan(plan)) ==
      "the plan can deadlock: 'a' waits to run 't.0' with 'b', which waits to run 'u.1' with 'a'");
  plan.mutable_channels()->RemoveLast();
  CHECK_THAT(Complaint(scheduler::VerifyGroups(plan)), ContainsSubstring("can hear each other"));
}

}  // namespace
}  // namespace daglane::testing
