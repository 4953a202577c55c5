// The built-in ops on a GPU, against the same on the processor.
#include "core/value/element_types.h"
#include "tests/gpu/harness.h"

namespace daglane::testing {
namespace {

using Shape = std::vector<int64_t>;
using Complex = std::complex<double>;

constexpr int kNumDTypes = 17;

// Small integers, or multiples of a quarter. Now and then a float is NaN or minus infinity.
Tensor RandomOperand(Random& random, DType dtype, const Shape& shape, bool special = false) {
  Tensor tensor = Tensor::Empty(dtype, shape);
  const bool whole = CategoryOf(dtype) <= Category::kInteger;
  VisitDType(dtype, [&]<class T>(T) {
    for (T& element : std::span(static_cast<T*>(tensor.raw().data), tensor.num_elements())) {
      const int64_t number = Between(random, -12, 12);
      element =
          whole
              ? ConvertElement<T>(number)
              : ConvertElement<T>(Complex(static_cast<double>(number) / 4, Between(random, -3, 3)));
      if (whole || !special || random() % 8 != 0) continue;
      element = ConvertElement<T>(random() % 32 == 0 ? std::nan("") : -INFINITY);
    }
  });
  return tensor;
}

std::vector<Complex> NumbersOf(const Tensor& tensor) {
  std::vector<Complex> numbers;
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    for (const T& element : std::span(static_cast<T*>(tensor.raw().data), tensor.num_elements()))
      numbers.push_back(ConvertElement<Complex>(element));
  });
  return numbers;
}

// A few units in the last place.
double ToleranceOf(DType dtype) {
  const size_t size = SizeOf(dtype) / (CategoryOf(dtype) == Category::kComplex ? 2 : 1);
  return size == 1 ? 0.26 : size == 2 ? 0.02 : size == 4 ? 1e-5 : 1e-13;
}

void RequireClose(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.dtype() == expected.dtype());
  REQUIRE(std::ranges::equal(got.shape(), expected.shape()));
  if (CategoryOf(got.dtype()) <= Category::kInteger) {
    REQUIRE(Show(got) == Show(expected));
    return;
  }
  const std::vector<Complex> a = NumbersOf(got);
  const std::vector<Complex> b = NumbersOf(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i].real()) && std::isnan(b[i].real()))) continue;
    CAPTURE(i, a[i], b[i]);
    REQUIRE(std::abs(a[i] - b[i]) <= ToleranceOf(got.dtype()) * (std::abs(b[i]) + 0.01));
  }
}

// One op, on both kinds of actor.
class Twins {
 public:
  Twins(std::string_view op, int num_args, std::optional<int64_t> dim = {})
      : graph_(GpuClient().Compile(Build(op, num_args, dim))) {}

  // Returns whether the op accepts these.
  template <class... Args>
  bool Compare(const Args&... args) const {
    const Ref ref = graph_.Execute(args...);
    try {
      ref.Get("cpu");
    } catch (const Error& refusal) {
      const std::string message = refusal.what();
      REQUIRE_THAT(Failure([&] { ref.Get("gpu"); }).message,
                   ContainsSubstring(message.substr(message.find("cannot apply"))));
      return false;
    }
    REQUIRE(ref.Get("gpu")[1].AsString() == "gpu");
    RequireClose(ref.Get("gpu")[0].AsTensor(), ref.Get("cpu").AsTensor());
    return true;
  }

 private:
  GraphBuilder Build(std::string_view op, int num_args, std::optional<int64_t> dim) const {
    GraphBuilder builder;
    std::vector<Symbol> in;
    in.reserve(num_args);
    for (int i = 0; i < num_args; ++i) in.push_back(builder.Input("x" + std::to_string(i)));
    auto apply = [&](const GraphActor& actor, const TaskOptions& options) {
      if (num_args == 1) return actor.Op(op, options, in[0]);
      return num_args == 2 ? actor.Op(op, options, in[0], in[1])
                           : actor.Op(op, options, in[0], in[1], in[2]);
    };
    builder.Output(apply(builder.Actor("plain"), {.name = "cpu", .dim = dim}));
    const GraphActor probe = builder.Use(probe_);
    builder.Output(probe.Bind("Locate", {.name = "gpu"}, apply(probe, {.dim = dim})));
    return builder;
  }

  ActorHandle probe_ = GpuClient().CreateActor("", OnGpu(0));
  Graph graph_;
};

TEST_CASE("arithmetic on every pair of dtypes, with broadcasting") {
  const Twins twins(GENERATE("add", "sub", "mul"), 2);
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{700}, {700}}, {{5, 1, 3}, {4, 1}}, {{}, {2, 3}}, {{2, 0}, {1}}, {{3, 4}, {3}}};
  Random random(1);
  int accepted = 0;
  for (int pair = 0; pair < kNumDTypes * kNumDTypes; ++pair) {
    const auto& [left, right] = shapes[random() % shapes.size()];
    CAPTURE(pair, left, right);
    const Tensor a = RandomOperand(random, static_cast<DType>(1 + (pair / kNumDTypes)), left);
    const Tensor b = RandomOperand(random, static_cast<DType>(1 + (pair % kNumDTypes)), right);
    accepted += twins.Compare(a, b) ? 1 : 0;
    if (pair % kNumDTypes == 0) twins.Compare(a, 2.5);
  }
  CHECK(accepted > 200);
}

TEST_CASE("activations and reductions on every dtype, with ties, masks and NaN") {
  using Case = std::pair<const char*, std::optional<int64_t>>;
  const auto [op, dim] =
      GENERATE(Case{"relu", {}}, Case{"gelu", {}}, Case{"softmax", {}}, Case{"softmax", 0},
               Case{"argmax", {}}, Case{"argmax", 1}, Case{"argmax", -1});
  const Twins twins(op, 1, dim);
  Random random(2);
  int accepted = 0;
  for (int dtype = 1; dtype <= kNumDTypes; ++dtype) {
    for (const Shape& shape : {Shape{1, 1}, {3, 50, 4}, {40, 2}, {2, 3000}, {0, 3}}) {
      for (const bool special : {false, true}) {
        CAPTURE(op, dtype, shape, special);
        accepted +=
            twins.Compare(RandomOperand(random, static_cast<DType>(dtype), shape, special)) ? 1 : 0;
      }
    }
  }
  CHECK(accepted > 40);
}

TEST_CASE("linear in every float type, with and without a bias") {
  const Twins plain("linear", 2);
  const Twins biased("linear", 3);
  Random random(3);
  for (const DType dtype :
       {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64, DType::kFloat8E5M2}) {
    for (const Shape& shape : {Shape{7}, {3, 7}, {2, 4, 9}, {3, 0}, {0, 7}}) {
      CAPTURE(Name(dtype), shape);
      const Tensor weight = RandomOperand(random, dtype, {5, shape.back()});
      const Tensor bias = RandomOperand(random, dtype, {5});
      CHECK(plain.Compare(RandomOperand(random, dtype, shape), weight));
      CHECK(biased.Compare(RandomOperand(random, dtype, shape), weight, bias));
      CHECK(biased.Compare(RandomOperand(random, DType::kInt8, shape), weight, bias));
    }
  }
}

TEST_CASE("a constant is on the GPU for ops, and as it was given for methods") {
  GraphBuilder builder;
  const GraphActor probe = builder.Actor("probe", OnGpu(0));
  const Symbol constant = builder.Constant("c", Filled(1000, 3));
  builder.Output(probe.Bind("Locate", probe.Op("mul", constant, constant)));
  builder.Output(probe.Bind("Locate", constant));
  builder.Output(probe.Op("add", 1, 2));
  const Graph graph = GpuClient().Compile(builder);
  for (int i = 0; i < 2; ++i) {
    CHECK(Show(graph.Execute().Get()) ==
          Show(Value::List(
              {Value::List({Filled(1000, 9), "gpu"}), Value::List({Filled(1000, 3), "cpu"}), 3})));
  }
}

}  // namespace
}  // namespace daglane::testing
