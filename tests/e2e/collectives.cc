#include "tests/e2e/collectives.h"

#include <cstring>
#include <numeric>

#include "core/value/element_types.h"

namespace daglane::testing {
namespace {

using Number = std::complex<double>;
using Shape = std::array<int64_t, 3>;

constexpr std::array<std::string_view, 6> kOps = {
    "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "collective_permute"};
constexpr std::array<std::string_view, 8> kReductions = {"sum",  "mul", "min", "max",
                                                         "mean", "and", "or",  "xor"};
constexpr int kNumDTypes = 17;

struct Case {
  bool reduces() const { return op == "all_reduce" || op == "reduce_scatter"; }
  bool splits() const { return op == "reduce_scatter" || op == "all_to_all"; }
  bool joins() const { return op == "all_gather" || op == "all_to_all"; }

  bool Takes(DType dtype) const {
    const Category category = CategoryOf(dtype);
    if (!reduces()) return true;
    if (scale != 1 &&
        (category == Category::kBool || (category == Category::kInteger && scale < 1)))
      return false;
    if (reduce == "mean") return category >= Category::kFloat;
    if (reduce == "and" || reduce == "or" || reduce == "xor") return category <= Category::kInteger;
    return category != Category::kComplex || reduce == "sum" || reduce == "mul";
  }

  std::string_view op;
  std::string_view reduce;
  double scale = 1;
  int split = 0;
  int join = 0;
  int root = 0;
  std::vector<std::vector<int>> groups;
  // By target, or -1.
  std::vector<int> sources;
};

Case RandomCase(Random& random, std::string_view op, std::string_view reduce, int size) {
  Case made{
      .op = op, .reduce = reduce, .split = Between(random, 0, 2), .join = Between(random, 0, 2)};
  made.scale = std::array{1.0, 1.0, 0.5, 2.0}[random() % 4];
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  made.sources = ranks;
  std::ranges::shuffle(made.sources, random);
  made.sources[random() % size] = -1;
  if (op != "collective_permute") std::ranges::shuffle(ranks, random);
  int length = op == "collective_permute" || random() % 2 == 0 ? size : Between(random, 1, size);
  while (op != "all_reduce" && size % length != 0) ++length;
  for (int start = 0; start < size; start += length)
    made.groups.emplace_back(ranks.begin() + start, ranks.begin() + std::min(start + length, size));
  made.root = Between(random, 0, length - 1);
  return made;
}

Value ListOf(const std::vector<int>& numbers) {
  return Value::List(std::vector<Value>(numbers.begin(), numbers.end()));
}

std::vector<Value::Entry> AttrsOf(const Case& spec) {
  std::vector<Value> lists;
  if (spec.op == "collective_permute") {
    for (int target = 0; target < std::ssize(spec.sources); ++target) {
      if (spec.sources[target] >= 0) lists.push_back(ListOf({spec.sources[target], target}));
    }
    return {{"pairs", Value::List(lists)}};
  }
  std::ranges::transform(spec.groups, std::back_inserter(lists), ListOf);
  std::vector<Value::Entry> attrs = {{"groups", Value::List(lists)}};
  if (spec.reduces()) attrs.insert(attrs.end(), {{"reduce", spec.reduce}, {"scale", spec.scale}});
  if (spec.splits()) attrs.emplace_back(spec.joins() ? "split_dim" : "dim", spec.split - 3);
  if (spec.joins()) attrs.emplace_back(spec.splits() ? "concat_dim" : "dim", spec.join);
  if (spec.op == "broadcast") attrs.emplace_back("root", spec.root);
  return attrs;
}

// Small whole numbers, so that the order of a reduction cannot matter.
Tensor RandomInput(Random& random, DType dtype, const Shape& shape) {
  Tensor tensor = Tensor::Empty(dtype, shape);
  const bool is_signed = dtype != DType::kBool && (dtype < DType::kUInt8 || dtype > DType::kUInt64);
  VisitDType(dtype, [&]<class T>(T) {
    for (T& element : std::span(static_cast<T*>(tensor.raw().data), tensor.num_elements())) {
      const auto bits = random();
      const auto real = static_cast<int64_t>(bits % 4) - (is_signed ? 1 : 0);
      if constexpr (kIsComplex<T>) {
        element = T(real, static_cast<int>(bits >> 8 & 1));
      } else {
        element = ConvertElement<T>(real);
      }
    }
  });
  return tensor;
}

template <class T>
T Reduced(const Case& spec, const std::vector<T>& elements) {
  auto result = ConvertElement<Number>(elements[0]);
  for (const T& element : std::span(elements).subspan(1)) {
    const auto next = ConvertElement<Number>(element);
    const auto a = static_cast<int64_t>(result.real());
    const auto b = static_cast<int64_t>(next.real());
    result = spec.reduce == "mul"   ? result * next
             : spec.reduce == "min" ? Number(static_cast<double>(std::min(a, b)))
             : spec.reduce == "max" ? Number(static_cast<double>(std::max(a, b)))
             : spec.reduce == "and" ? Number(static_cast<double>(a & b))
             : spec.reduce == "or"  ? Number(static_cast<double>(a | b))
             : spec.reduce == "xor" ? Number(static_cast<double>(a ^ b))
                                    : result + next;
  }
  result =
      result / (spec.reduce == "mean" ? static_cast<double>(elements.size()) : 1.0) * spec.scale;
  return std::is_integral_v<T> ? ConvertElement<T>(static_cast<int64_t>(result.real()))
                               : ConvertElement<T>(result);
}

// Works out each element of the result from the definition, and compares.
template <class T>
bool IsRight(const Case& spec, std::span<const Tensor> inputs, const std::vector<int>& group,
             int position, const Tensor& got) {
  const Dims in = inputs[0].shape();
  Shape block = {in[0], in[1], in[2]};
  if (spec.splits()) block[spec.split] /= std::ssize(group);
  Shape shape = block;
  if (spec.joins()) shape[spec.join] *= std::ssize(group);
  if (got.dtype() != inputs[0].dtype() || !std::ranges::equal(got.shape(), shape)) return false;
  std::vector<T> elements(group.size());
  for (int64_t i = 0; std::cmp_less(i, got.num_elements()); ++i) {
    Shape at = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    const int from = spec.joins()             ? group[at[spec.join] / block[spec.join]]
                     : spec.op == "broadcast" ? group[spec.root]
                                              : spec.sources[group[position]];
    if (spec.joins()) at[spec.join] %= block[spec.join];
    if (spec.splits()) at[spec.split] += position * block[spec.split];
    auto element_of = [&](int rank) {
      return static_cast<const T*>(
          inputs[rank].raw().data)[(((at[0] * in[1]) + at[1]) * in[2]) + at[2]];
    };
    if (spec.reduces()) std::ranges::transform(group, elements.begin(), element_of);
    const T expected = spec.reduces() ? Reduced(spec, elements)
                       : from < 0     ? ConvertElement<T>(0)
                                      : element_of(from);
    if (ConvertElement<Number>(static_cast<const T*>(got.raw().data)[i]) !=
        ConvertElement<Number>(expected))
      return false;
  }
  return true;
}

void CompareOnce(const Graph& graph, const Case& spec, DType dtype, int64_t elements,
                 Random& random) {
  Shape shape = {Between(random, 1, 3), Between(random, 1, 3), Between(random, 1, 3)};
  if (spec.splits()) shape[spec.split] *= std::ssize(spec.groups[0]);
  shape[random() % 3] *=
      (elements + (shape[0] * shape[1] * shape[2]) - 1) / (shape[0] * shape[1] * shape[2]);
  std::vector<Tensor> inputs(spec.sources.size());
  for (Tensor& input : inputs) input = RandomInput(random, dtype, shape);
  INFO(Name(dtype) << " " << shape[0] << " x " << shape[1] << " x " << shape[2]);
  std::vector<Value::Entry> named;
  const std::array<std::string_view, 8> names = {"0", "1", "2", "3", "4", "5", "6", "7"};
  std::ranges::transform(
      inputs, names, std::back_inserter(named),
      [](const Tensor& input, std::string_view name) { return Value::Entry(name, input); });
  const Ref ref = graph.ExecuteNamed(named);
  for (const std::vector<int>& group : spec.groups) {
    for (int position = 0; position < std::ssize(group); ++position) {
      const Tensor got = ref.Get(group[position]).AsTensor();
      REQUIRE(VisitDType(
          dtype, [&]<class T>(T) { return IsRight<T>(spec, inputs, group, position, got); }));
    }
  }
}

}  // namespace

void CompareCollectives(const Client& client, std::span<const ActorHandle> actors, int size,
                        Device device) {
  Random random(size);
  for (size_t turn = 0; turn < kOps.size() * kReductions.size(); ++turn) {
    const Case spec =
        RandomCase(random, kOps[turn % kOps.size()], kReductions[turn / kOps.size()], size);
    if (!spec.reduces() && turn >= 2 * kOps.size()) continue;
    INFO(spec.op << " of " << size << " ranks with " << Show(Value::Map(AttrsOf(spec))));
    GraphBuilder builder("collective");
    std::vector<Symbol> args;
    for (const ActorHandle& actor : actors.first(size)) {
      const Symbol input = builder.Input(std::to_string(args.size()))
                               .WithTensorTransport(Transport::kAuto, {device});
      args.push_back(builder.Use(actor).Op("identity", input));
    }
    const Symbol results = builder.Collective(spec.op, args, {.attrs = AttrsOf(spec)});
    for (int rank = 0; rank < size; ++rank) builder.Output(results[rank]);
    const Graph graph = client.Compile(builder);
    for (int number = 1; number <= kNumDTypes; ++number) {
      const auto dtype = static_cast<DType>(number);
      if (spec.Takes(dtype))
        CompareOnce(graph, spec, dtype, std::array{0, 1, 40, 5000}[random() % 4], random);
    }
    // Enough for several rounds, on one node and on many.
    if (turn < kOps.size())
      CompareOnce(graph, spec, DType::kComplex128,
                  (spec.splits() || spec.reduces() ? 300'000 : 300'000 / size), random);
  }
}

}  // namespace daglane::testing
