// These cases use GraphBuilder for constants, ops, hints, collectives, folds and meshes.
#include "cases.h"

namespace compat {
namespace {

std::vector<GraphActor> TwoActors(GraphBuilder& builder, std::string_view class_name) {
  return {builder.Actor("a", {.cpp = Code(class_name)}),
          builder.Actor("b", {.cpp = Code(class_name)})};
}

}  // namespace

CASE(ConstantsAndOpsWorkWithEveryFusion) {
  const Client client = Client::Start();
  using daglane::Fusion;
  for (const Fusion fusion : {Fusion::kAggressive, Fusion::kVertical, Fusion::kOff}) {
    GraphBuilder first;
    GraphBuilder builder = std::move(first);
    builder.SetOptions(daglane::GraphOptions{.fusion = fusion});
    const GraphActor glue = builder.Actor("glue");
    const Symbol x = builder.Input("x", {.dtype = DType::kFloat64, .shape = {{-1, 2}}});
    const Symbol weight = builder.ConstantFile("w", Beside("head.safetensors"), "head.weight");
    const Symbol bias = builder.ConstantFile("b", Beside("bias.npy"));
    const Symbol logits = glue.Op("linear", x, weight, bias);
    const Symbol doubled = builder.Op("mul", logits, builder.Constant("two", 2));
    builder.Output(builder.Op("sub", doubled, daglane::Operand(1)));
    builder.Output(glue.Op("argmax", {.dim = -1}, logits));
    const Graph graph = client.Compile(builder);
    const Ref ref = graph.Execute(Tensor::Of(Doubles{1, 2}, {1, 2}));
    REQUIRE(Elements(ref.Get(0)) == Doubles{21, 43, 65});
    REQUIRE(Elements<int64_t>(ref.Get(1)) == std::vector<int64_t>{2});
    REQUIRE_ERROR(kInvalidArgument, graph.Execute(Tensor::Of({1.0, 2.0, 3.0})));
  }
}

CASE(ALoadedGraphCanBeAddedTo) {
  const Client client = Client::Start();
  GraphBuilder builder = daglane::LoadGraph(Beside("double.json"));
  const Graph graph = client.Compile(builder);
  REQUIRE(Elements(graph.Execute(Tensor::Of({4.0})).Get()) == Doubles{8});
  builder.Output(builder.Actor("more").Op("identity", {.name = "z"}, builder.Input("other")));
  const Graph longer = client.Compile(builder);
  const Ref ref = longer.ExecuteNamed({{"x", Tensor::Of({1.0})}, {"other", 5}});
  REQUIRE(Elements(ref.Get("y")) == Doubles{2} && ref.Get("z").AsInt() == 5);

  GraphBuilder other;
  REQUIRE_ERROR(kInvalidArgument, builder.Output(other.Input("x")));
}

CASE(ABrokenPromiseFailsOneExecution) {
  using daglane::Device;
  using daglane::Transport;
  GraphBuilder builder;
  const GraphActor actor = builder.Actor("a", {.cpp = Code("Types")});
  const Symbol x = builder.Input("x", daglane::InputOptions{});
  const daglane::TransportOptions fixed{.device = Device::kCpu, .static_shape = true};
  const daglane::TransportOptions bare{.device = Device::kDefault, .direct_return = true};
  const daglane::TensorType type{.dtype = DType::kFloat64, .shape = {{1}}};
  builder.Output(actor.Bind("Echo", x).WithTensorTransport(Transport::kShm, fixed));
  builder.Output(actor.Bind("Echo", x).WithTensorTransport(Transport::kAuto, bare));
  builder.Output(actor.Bind("Echo", {.returns = {type}}, x));
  const Graph graph = Client::Start().Compile(builder);
  REQUIRE(graph.Execute(Tensor::Of({1.0})).Get().size() == 3);

  const Ref longer = graph.Execute(Tensor::Of({1.0, 2.0}));
  REQUIRE_ERROR(kTaskFailed, longer.Get(0));
  REQUIRE(Elements(longer.Get(1)) == Doubles{1, 2});
  REQUIRE_ERROR(kTaskFailed, longer.Get(2));
  REQUIRE_ERROR(kTaskFailed, graph.Execute("text").Get(1));
  REQUIRE(graph.Execute(Tensor::Of({3.0})).Get().size() == 3);
}

CASE(CollectivesAreTasks) {
  GraphBuilder builder;
  const std::vector<Symbol> parts = {builder.Actor("a").Op("identity", builder.Input("p")),
                                     builder.Actor("b").Op("identity", builder.Input("q"))};
  const daglane::CollectiveOptions halved{.name = "mean", .attrs = {{"scale", 0.5}}};
  builder.Output(builder.Collective("all_reduce", parts, halved)[1]);
  builder.Output(builder.Collective("all_gather", parts)[0]);
  const Graph graph = Client::Start().Compile(builder);
  const Ref ref = graph.Execute(Tensor::Of({1.0}), Tensor::Of({5.0}));
  REQUIRE(Elements(ref.Get("mean.1")) == Doubles{3} && Elements(ref.Get(1)) == Doubles{1, 5});
}

CASE(MethodsInAGroupCallCollectives) {
  GraphBuilder builder;
  const std::vector<GraphActor> actors = TwoActors(builder, "Rank");
  builder.Group("tp", actors);
  const Symbol x = builder.Input("x");
  for (const char* method : {"CallAll", "SumIntoOutput"}) {
    for (const GraphActor& actor : actors) builder.Output(actor.Bind(method, {.group = "tp"}, x));
  }
  const Graph graph = Client::Start().Compile(builder);
  const Value got = graph.Execute(Tensor::Of({1.0, 10.0})).Get();
  for (const int rank : {0, 1}) {
    const Value& own = got[rank];
    REQUIRE(own["rank"].AsInt() == rank && own["size"].AsInt() == 2);
    REQUIRE(Elements(own["sum"]) == Doubles{3, 30} && Elements(own["scaled"]) == Doubles{1, 10});
    REQUIRE(Elements(own["gathered"]) == Doubles{1, 10, 2, 20});
    REQUIRE(Elements(own["scattered"]) == (rank == 0 ? Doubles{3} : Doubles{30}));
    REQUIRE(Elements(own["least"]) == (rank == 0 ? Doubles{1} : Doubles{10}));
    REQUIRE(Elements(own["exchanged"]) == (rank == 0 ? Doubles{1, 2} : Doubles{10, 20}));
    REQUIRE(Elements(own["broadcast"]) == Doubles{2, 20});
    REQUIRE(Elements(own["permuted"]) == (rank == 0 ? Doubles{0, 0} : Doubles{1, 10}));
    REQUIRE(Elements(got[2 + rank]) == Doubles{2, 20});
  }
}

CASE(FoldsUseBuiltInAndRegisteredReducers) {
  GraphBuilder builder;
  const std::vector<GraphActor> actors = TwoActors(builder, "Types");
  const std::vector<Symbol> parts = {actors[0].Bind("Echo", builder.Input("p")),
                                     actors[1].Bind("Echo", builder.Input("q"))};
  const daglane::FoldOptions weighted{.name = "weighted",
                                      .reducer = "weighted",
                                      .params = Value::Map({{"start", 100}}),
                                      .actor = "b"};
  builder.Output(builder.Accumulate(parts, weighted));
  builder.Output(builder.Accumulate(parts, {.name = "product", .reducer = "product"}));
  builder.Output(builder.Reduce(parts, {.name = "once", .reducer = "product"}));
  builder.Output(builder.Reduce(parts));
  const Client client = Client::Start();
  const Graph graph = client.Compile(builder);
  REQUIRE(graph.Execute(2, 3).Get("weighted").AsString() == "108");
  REQUIRE_ERROR(kTaskFailed, graph.Execute(2, "text").Get("weighted"));
  const Ref last = graph.Execute(4, 5);
  REQUIRE(last.Get("weighted").AsString() == "122" && last.Get("product").AsInt() == 120);
  REQUIRE(last.Get("once").AsInt() == 20 && last.Get(3).AsInt() == 9);

  builder.Output(builder.Reduce(parts, {.reducer = "unknown"}));
  REQUIRE_ERROR(kInvalidGraph, client.Compile(builder));
}

CASE(AMeshShardsOpsAndCallsMethods) {
  GraphBuilder builder;
  const daglane::MeshOptions options{.shape = {2},
                                     .memory_budget = 1 << 20,
                                     .multiply_add = 1e-11,
                                     .collective = 1e-6,
                                     .byte = 1e-10};
  const GraphActor mesh = builder.Mesh("m", TwoActors(builder, "Types"), options);
  const daglane::TensorType type{.dtype = DType::kFloat64, .shape = {{2, 2}}};
  const daglane::Layout rows = {"S0", "R"};
  const Symbol x = builder.Input("x", type);
  const Symbol product = mesh.Op("linear", x, Tensor::Of(Doubles{1, 0, 0, 10}, {2, 2}));
  const Symbol next =
      mesh.Bind("Increment", {.returns = {type}, .arg_layouts = {rows}}, product).WithLayout(rows);
  builder.Output(next);
  builder.Output(next[1]);
  const Graph graph = Client::Start().Compile(builder);
  const Ref ref = graph.Execute(Tensor::Of(Doubles{1, 2, 3, 4}, {2, 2}));
  REQUIRE(Elements(ref.Get(0)) == Doubles{2, 21, 4, 41} && Elements(ref.Get(1)) == Doubles{4, 41});
}

}  // namespace compat
