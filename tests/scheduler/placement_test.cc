#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "scheduler/compile.h"
#include "tests/scheduler/compile_text.h"

namespace daglane::testing {
namespace {

// A chain through actors a, b, c, ... with these settings. Every edge between them has `hint`.
std::string Chain(const std::vector<std::string_view>& actors, std::string_view hint = "auto") {
  std::string declared;
  std::string tasks;
  std::string last = "x";
  for (size_t i = 0; i < actors.size(); ++i) {
    const std::string name(1, static_cast<char>('a' + i));
    declared += absl::Substitute("- {name: $0, $1}\n", name, actors[i]);
    tasks += absl::Substitute(
        "- {name: $0, actor: $0, op: relu, args: [$1], with_tensor_transport: $2}\n", name,
        std::exchange(last, name), i + 1 < actors.size() ? hint : "auto");
  }
  return absl::StrCat("actors:\n", declared, "tasks:\n", tasks, "inputs: [{name: x}]\noutputs: [",
                      last, "]");
}

std::string Place(const std::string& graph, std::string_view cluster = kTwoNodes) {
  const absl::StatusOr<v1::Plan> plan = CompileText(graph, cluster);
  return plan.ok() ? ShowPlacement(*plan) : Complaint(plan);
}

constexpr std::string_view kWhole = "num_gpus: 1";
constexpr std::string_view kHalf = "num_gpus: 0.5";

TEST_CASE("pins are obeyed, and unpinned actors follow their traffic") {
  CHECK(Place(Chain({"", ""})) == "a=n0 b=n0");
  CHECK(Place(Chain({"node: n1", "", "node: n1"})) == "a=n1 b=n1 c=n1");
  CHECK(Place(Chain({"node: n1, gpu_ids: [1, 0]"})) == "a=n1:BA");
}

TEST_CASE("a label selector limits the nodes, and the other actors follow their traffic") {
  constexpr std::string_view kLabelled = R"(nodes:
    - {name: n0}
    - {name: n1, labels: {zone: a, rack: 7}, gpus: [A]}
    - {name: n2, labels: {zone: b}, gpus: [A, B]})";
  auto place = [&](const std::vector<std::string_view>& actors) {
    return Place(Chain(actors), kLabelled);
  };
  CHECK(place({"label_selector: {zone: b}", "", "label_selector: {zone: b}"}) == "a=n2 b=n2 c=n2");
  CHECK(place({"label_selector: {rack: 7}"}) == "a=n1");
  CHECK(place({"label_selector: {zone: '!a'}"}) == "a=n0");
  CHECK(place({"label_selector: {zone: 'in(a, b)', rack: '!in(7,8)'}"}) == "a=n2");
  CHECK(place({"label_selector: {zone: 'in(a,b)'}, num_gpus: 2"}) == "a=n2:AB");

  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(
      place({"label_selector: {zone: c}"}),
      ContainsSubstring(
          "needs a node with zone=c, but node 'n0' has no labels; node 'n1' has rack=7, zone=a"));
  CHECK_THAT(place({"label_selector: {zone: b}, node: n1"}),
             ContainsSubstring("but node 'n1' has rack=7, zone=a."));
  CHECK_THAT(place({"label_selector: {zone: a}, num_gpus: 2"}),
             ContainsSubstring("node 'n1' has 1 GPU"));
  CHECK_THAT(place({"label_selector: {zone: 'in(a'}"}),
             ContainsSubstring("'in(a' cannot be a label's"));
  CHECK_THAT(place({"spin_seconds: -1"}), ContainsSubstring("from 0 to 3600"));
}

TEST_CASE("a pipeline crosses between nodes as seldom as it can") {
  // The output has a hint and the input none, so it is the end that stays beside the client.
  CHECK(Place(Chain({kWhole, kWhole, kWhole, kWhole})) == "a=n1:A b=n1:B c=n0:A d=n0:B");
}

TEST_CASE("heavy edges stay on one node, whatever the order of the actors") {
  CHECK(Place(R"(
actors: [{name: a, num_gpus: 1}, {name: b, num_gpus: 1}, {name: c, num_gpus: 1}, {name: d, num_gpus: 1}]
inputs: [{name: x, dtype: float32, shape: [1]}]
constants: [{name: wide, value: [1, 2, 3, 4, 5, 6, 7, 8], dtype: float32}]
tasks:
  - {name: light, actor: a, op: relu, args: [x]}
  - {name: heavy1, actor: a, op: mul, args: [x, wide]}
  - {name: heavy2, actor: b, op: mul, args: [light, wide]}
  - {name: y, actor: c, op: argmax, args: [heavy1]}
  - {name: z, actor: d, op: argmax, args: [heavy2]}
outputs: [y, z])") == "a=n0:A b=n1:A c=n0:B d=n1:B");
}

TEST_CASE("fractions share a GPU exactly") {
  constexpr std::string_view kThird = "num_gpus: 0.333333333333";
  CHECK(Place(Chain({kThird, kThird, kThird, kWhole})) == "a=n0:B b=n0:B c=n0:B d=n0:A");
  CHECK(Place(Chain({"num_gpus: 0.29", "num_gpus: 0.71"}), "nodes: [{name: n, gpus: [A]}]") ==
        "a=n:A b=n:A");
  CHECK(Place(Chain({"num_gpus: 0.6", "num_gpus: 0.6", "num_gpus: 0.6"})) ==
        "a=n0:A b=n0:B c=n1:A");
}

TEST_CASE("a hint decides whether fractions share a GPU") {
  CHECK(Place(Chain({kHalf, kHalf}, "nccl")) == "a=n0:A b=n0:B");
  CHECK(Place(Chain({kHalf, kHalf}, "cuda_ipc")) == "a=n0:A b=n0:A");
  CHECK(Place(Chain({kHalf, "node: n1, gpu_ids: [1], num_gpus: 0.5"}, "cuda_ipc")) ==
        "a=n1:B b=n1:B");
}

TEST_CASE("actors that may take any GPU leave those that others name") {
  CHECK(Place(Chain({"node: n, num_gpus: 1", "gpu_ids: [0]"}),
              "nodes: [{name: n, gpus: [A, B]}]") == "a=n:B b=n:A");
}

TEST_CASE("affinity gives way when it would leave no room") {
  CHECK(Place(Chain({kWhole, "num_gpus: 2"}),
              "nodes: [{name: n0, gpus: [A, B]}, {name: n1, gpus: [C]}]") == "a=n1:C b=n0:AB");
}

TEST_CASE("too few GPUs is an error that says what is missing") {
  CHECK(Place(Chain({kWhole}), "nodes: [{name: n}]") ==
        "g.yaml:2:3: 'a' asks for 1 GPU, but node 'n' has no GPU.");
  CHECK_THAT(Place(Chain({"num_gpus: 3"})),
             ContainsSubstring(
                 "'a' asks for 3 GPUs, but no node has room: node 'n0' has 2 GPUs with 2 free."));
  CHECK_THAT(Place(Chain({"node: n1, gpu_ids: [2]"})),
             ContainsSubstring("all of GPU 2, but node 'n1' has only 2 GPUs"));
  CHECK_THAT(Place(Chain({"node: n0, gpu_ids: [0]", "node: n0, gpu_ids: [0], num_gpus: 0.5"})),
             ContainsSubstring("'b' asks for 0.5 of GPU 0, but node 'n0' has 0 of that one free"));
  CHECK(Place(Chain({"node: n2"})) ==
        "g.yaml:2:19: there is no node called 'n2'. Did you mean 'n0'?");
}

TEST_CASE("running actors keep their GPUs, and a graph can use them") {
  scheduler::Environment environment = ParseCluster(kTwoNodes);
  v1::Placement& resident = environment.residents.emplace_back();
  resident.set_name("model");
  resident.set_node("n1");
  resident.add_gpus("A");
  resident.set_gpu_share(1);
  CHECK(ShowPlacement(Must(scheduler::Compile(ParseGraph(Chain({"existing: model", kWhole})),
                                              environment))) == "a=n1:A b=n1:B");
  CHECK(Complaint(scheduler::Compile(ParseGraph(Chain({"existing: modle"})), environment)) ==
        "actors[0].existing: no actor called 'modle' is running. Did you mean 'model'?");
}

}  // namespace
}  // namespace daglane::testing
