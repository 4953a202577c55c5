#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "scheduler/ir/plan_queries.h"
#include "tests/scheduler/compile_text.h"

namespace daglane::testing {
namespace {

// The value `y` goes from `w` to the actor that makes `z`.
absl::StatusOr<v1::Plan> CompileEdge(std::string_view writer, std::string_view reader,
                                     std::string_view hint) {
  return CompileText(absl::Substitute(R"(actors: [{name: w, $0}, {name: r, $1}]
inputs: [{name: x}]
tasks:
  - {name: y, actor: w, op: relu, args: [x], with_tensor_transport: $2}
  - {name: z, actor: $3, op: relu, args: [y]}
outputs: [z])",
                                      writer, reader, hint, reader.empty() ? "w" : "r"));
}

constexpr std::string_view kGpu = "node: n0, gpu_ids: [0], num_gpus: 0.5";
constexpr std::string_view kOtherGpu = "node: n0, gpu_ids: [1]";
constexpr std::string_view kRemoteGpu = "node: n1, gpu_ids: [0]";
constexpr std::string_view kCpu = "node: n0";
constexpr std::string_view kRemoteCpu = "node: n1";

TEST_CASE("transports follow the whole table") {
  const std::vector<std::pair<std::string_view, std::string_view>> ends = {
      {kGpu, ""},   {kGpu, kGpu},       {kGpu, kOtherGpu}, {kGpu, kRemoteGpu},
      {kGpu, kCpu}, {kRemoteCpu, kGpu}, {kCpu, kCpu}};
  const std::map<std::string_view, std::string_view> table = {
      {"", "intra_process shm shm tcp shm tcp shm"},
      {"shm", "intra_process shm shm tcp shm tcp shm"},
      {"{transport: shm, device: gpu}", "intra_process shm shm tcp shm tcp shm"},
      {"{}", "intra_process cuda_ipc nccl nccl shm tcp shm"},
      {"{transport: AUTO, device: cuda}", "intra_process cuda_ipc nccl nccl shm tcp shm"},
      {"{device: cpu}", "intra_process shm shm tcp shm tcp shm"},
      {"nccl", "intra_process error nccl nccl error error error"},
      {"accelerator", "intra_process error nccl nccl error error error"},
      {"cuda_ipc", "intra_process cuda_ipc error error error error error"},
      {"{transport: nccl, device: cpu}", "intra_process error error error error error error"},
      {"{transport: cuda_ipc, device: cpu}", "intra_process error error error error error error"}};
  for (const auto& [hint, row] : table) {
    const std::vector<std::string_view> expected = absl::StrSplit(row, ' ');
    for (size_t i = 0; i < ends.size(); ++i) {
      const absl::StatusOr<v1::Plan> plan = CompileEdge(ends[i].first, ends[i].second, hint);
      INFO(hint << " from " << ends[i].first << " to " << ends[i].second << ": "
                << Complaint(plan));
      CHECK((plan.ok() ? scheduler::TransportName(plan->edges(1).transport()) : "error") ==
            expected[i]);
      CHECK_THAT(plan.ok() ? plan->edges(1).reason() : Complaint(plan),
                 Catch::Matchers::EndsWith("."));
      CHECK_FALSE(absl::IsInternal(plan.status()));
    }
  }
}

TEST_CASE("an impossible hint names the edge, the cause and a hint that would work") {
  CHECK(Complaint(CompileEdge(kGpu, kRemoteCpu, "nccl")) ==
        "g.yaml:4:69: 'y' asks for nccl from 'w' to 'r', but its reader 'r' on node n1 has no GPU. "
        "Give 'r' a GPU, or use 'transport: auto'.");
  CHECK_THAT(Complaint(CompileEdge(kGpu, kGpu, "nccl")),
             ContainsSubstring("Use 'transport: cuda_ipc'"));
  CHECK_THAT(Complaint(CompileEdge(kGpu, kRemoteGpu, "cuda_ipc")),
             ContainsSubstring("A of node n0 and A of node n1. Use 'transport: nccl'"));
}

TEST_CASE("the client is reached through the host") {
  constexpr std::string_view kGraph = R"(actors: [{name: a, node: n1, num_gpus: 1}]
inputs: [{name: x, with_tensor_transport: $0}]
tasks: [{name: y, actor: a, op: relu, args: [x], with_tensor_transport: $1}]
outputs: [y])";
  CHECK(ShowEdges(Must(CompileText(absl::Substitute(kGraph, "auto", "auto")))) ==
        "x>a:tcp y>client:tcp");
  CHECK_THAT(Complaint(CompileText(absl::Substitute(kGraph, "nccl", "auto"))),
             ContainsSubstring("its writer is the client"));
  CHECK_THAT(Complaint(CompileText(absl::Substitute(kGraph, "auto", "nccl"))),
             ContainsSubstring("its reader is the client"));
}

TEST_CASE("an edge between GPUs with no hint gets a warning") {
  CHECK_THAT(Must(CompileEdge(kGpu, kOtherGpu, "")).warnings(0),
             ContainsSubstring("through host memory"));
  CHECK(Must(CompileEdge(kGpu, kOtherGpu, "shm")).warnings().empty());
  CHECK(Must(CompileEdge(kGpu, kCpu, "")).warnings().empty());
  CHECK_THAT(Must(CompileEdge(kGpu, kCpu, "{device: gpu}")).warnings(0),
             ContainsSubstring("'r' has no GPU"));
}

TEST_CASE("each reader gets its own transport, and a host value is written once for each node") {
  std::string graph = absl::Substitute(
      "actors: [{name: w, $0}, {name: a, $0}, {name: b, $1}, {name: c, $2}, {name: d, $3}, {name: "
      "e, $3}]\n"
      "inputs: [{name: x}]\noutputs: [y, w, a, b, c, d, e]\n"
      "tasks:\n- {name: y, actor: w, op: relu, args: [x], with_tensor_transport: auto}\n",
      kGpu, kOtherGpu, kCpu, kRemoteCpu);
  for (const char* actor : {"w", "a", "b", "c", "d", "e"}) {
    graph += absl::Substitute("- {name: $0, actor: $0, op: relu, args: [y]}\n", actor);
  }
  const v1::Plan plan = Must(CompileText(graph));
  CHECK_THAT(ShowEdges(plan),
             ContainsSubstring(
                 "y>w:intra_process y>a:cuda_ipc y>b:nccl y>c:shm y>d:tcp y>e:tcp y>client:shm"));
  CHECK(std::ranges::count(plan.channels(), 1, &v1::Channel::value) == 5);
}

TEST_CASE("an actor with several GPUs uses its first") {
  CHECK_THAT(ShowEdges(Must(CompileEdge("node: n0, gpu_ids: [1, 0], num_gpus: 1", kGpu, "auto"))),
             ContainsSubstring("y>r:nccl"));
}

TEST_CASE("two actors on one GPU never share a communicator") {
  const v1::Plan plan =
      Must(CompileText(absl::Substitute(R"(actors: [{name: a, $0}, {name: b, $0}, {name: c, $1}]
inputs: [{name: x}]
tasks:
  - {name: p, actor: a, op: relu, args: [x], with_tensor_transport: nccl}
  - {name: q, actor: b, op: relu, args: [x], with_tensor_transport: nccl}
  - {name: r, actor: c, op: add, args: [p, q]}
outputs: [r])",
                                        kGpu, kOtherGpu)));
  REQUIRE(plan.communicators_size() == 2);
  CHECK(plan.communicators(0).actors_size() == 2);
}

TEST_CASE("a supplied communicator takes NCCL's place, and must hold both ends") {
  auto compile = [](std::string_view ranks, std::string_view hint, std::string_view reader = kCpu) {
    return CompileText(absl::Substitute(R"(actors: [{name: w, $0}, {name: r, $1}, {name: idle}]
communicators: [{name: mine, actors: [$2]}]
inputs: [{name: x}]
tasks:
  - {name: y, actor: w, op: relu, args: [x], with_tensor_transport: {$3}}
  - {name: z, actor: r, op: relu, args: [y]}
outputs: [z])",
                                        kGpu, reader, ranks, hint));
  };
  constexpr std::string_view kAlways = "transport: nccl, communicator: mine";
  const v1::Plan plan = Must(compile("r, idle, w", kAlways));
  CHECK_THAT(ShowEdges(plan), ContainsSubstring("y>r:supplied"));
  CHECK(std::ranges::equal(plan.communicators(0).actors(), std::array{1, 2, 0}));
  for (const auto& [reader, edge] :
       {std::pair(kCpu, "y>r:shm"), {kGpu, "y>r:cuda_ipc"}, {kOtherGpu, "y>r:supplied"}})
    CHECK_THAT(ShowEdges(Must(compile("r, w", "communicator: mine", reader))),
               ContainsSubstring(edge));

  CHECK_THAT(Complaint(compile("w, idle", kAlways)), ContainsSubstring("has no rank for 'r'"));
  CHECK_THAT(Complaint(compile("w, r, w", kAlways)), ContainsSubstring("'w' already has a rank"));
  CHECK_THAT(Complaint(compile("w, idel", kAlways)), ContainsSubstring("Did you mean 'idle'?"));
  CHECK_THAT(Complaint(compile("w, r", "communicator: yours")),
             ContainsSubstring("no communicator called 'yours'"));
  CHECK_THAT(Complaint(compile("w, r", "transport: shm, communicator: mine")),
             ContainsSubstring("needs the transport auto or nccl"));
}

}  // namespace
}  // namespace daglane::testing
