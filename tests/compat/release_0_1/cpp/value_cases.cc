// These cases use Value, Tensor, DType and Error.
#include <algorithm>
#include <array>
#include <complex>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "cases.h"

namespace compat {

CASE(ScalarsHaveKindsAndAccessors) {
  using Kind = Value::Kind;
  REQUIRE(Value().is_null() && Value().kind() == Kind::kNull && !Value().is_tensor());
  REQUIRE(Value(true).kind() == Kind::kBool && Value(true).AsBool());
  REQUIRE(Value(-3).kind() == Kind::kInt && Value(-3).AsInt() == -3 && Value(3U).AsFloat() == 3);
  REQUIRE(Value(0.5F).kind() == Kind::kFloat && Value(0.5).AsFloat() == 0.5);
  REQUIRE(Value("a").kind() == Kind::kString && Value(std::string("b")).AsString() == "b");
  REQUIRE(Value(std::string_view("c")).AsString() == "c");
  REQUIRE(Value::Bytes("d").kind() == Kind::kBytes && Value::Bytes("d").AsBytes() == "d");
  REQUIRE(!Value::Describe(Kind::kError).empty());
  REQUIRE_ERROR(kInvalidArgument, Value("a").AsInt());
  REQUIRE_ERROR(kInvalidArgument, Value{std::numeric_limits<uint64_t>::max()}.kind());
}

CASE(ListsAndMapsKeepTheirOrder) {
  const std::vector<Value> items = {1, "two"};
  const Value list = Value::List(items);
  REQUIRE(list.kind() == Value::Kind::kList && list.size() == 2 && list[0].AsInt() == 1);
  REQUIRE(list.AsList()[1].AsString() == "two");

  const std::vector<Value::Entry> entries = {{"z", 1}, {"a", list}};
  const Value map = Value::Map(entries);
  REQUIRE(map.kind() == Value::Kind::kMap && map.size() == 2 && map.KeyAt(0) == "z");
  REQUIRE(map[0].AsInt() == 1 && map["a"].size() == 2 && map.AsEntries()[1].first == "a");
  REQUIRE(map.Find("z")->AsInt() == 1 && map.Find("y") == nullptr);
  REQUIRE_ERROR(kInvalidArgument, map["y"].kind());
  REQUIRE_ERROR(kInvalidArgument, list[2].kind());
}

CASE(ValuesCrossTheCAbi) {
  Value squares = Value::Container(Value::Kind::kList, 3, [](size_t i) { return Value(i * i); });
  REQUIRE(squares.mutable_raw() == &squares.raw());
  const daglane_value raw = squares.Detach();
  REQUIRE(squares.is_null() && Value::Children(raw)[2].AsInt() == 4);
  REQUIRE(Value::Adopt(raw).size() == 3);

  daglane_object* object = daglane_allocate(100);
  REQUIRE(object->references == 1 && object->num_values == 0);
  REQUIRE((reinterpret_cast<uintptr_t>(object) + DAGLANE_PAYLOAD_OFFSET) % 64 == 0);
  static bool was_finalized = false;
  object->finalize = [](daglane_object*) { was_finalized = true; };
  object->references = 0;
  daglane_free(object);
  REQUIRE(was_finalized);
}

CASE(TensorsAreMadeAndCopiedOnWrite) {
  REQUIRE(Tensor().is_null());
  const Tensor matrix = Tensor::Of(std::array{1, 2, 3, 4, 5, 6}, {2, 3});
  REQUIRE(matrix.is_tensor() && matrix.kind() == Value::Kind::kTensor);
  REQUIRE(matrix.dtype() == DType::kInt32 && matrix.rank() == 2 && matrix.shape()[1] == 3);
  REQUIRE(matrix.num_elements() == 6 && matrix.num_bytes() == 24 && matrix.contiguous());
  REQUIRE(matrix.data<std::byte>().size() == 24 && matrix.writable());

  Tensor copy = matrix;
  REQUIRE(!copy.writable() && copy.data<int>().data() == matrix.data<int>().data());
  copy.mutable_data<int>()[0] = 9;
  REQUIRE(copy.data<int>()[0] == 9 && matrix.data<int>()[0] == 1);
  const int* before = copy.data<int>().data();
  REQUIRE(copy.mutable_data<int>().data() == before);

  const std::vector<int64_t> shape = {4, 0};
  REQUIRE(Tensor::Empty(DType::kUInt8, daglane::Dims(shape)).num_elements() == 0);
  REQUIRE(Tensor::Empty(DType::kUInt8, daglane::Dims()).num_elements() == 1);
  REQUIRE(daglane::TensorBytes(DType::kFloat16, {2, 3}) == 12U);
  REQUIRE(!daglane::TensorBytes(DType::kFloat16, {-1}));
  REQUIRE_ERROR(kInvalidArgument, matrix.data<float>());

  REQUIRE(!matrix.on_gpu());
  REQUIRE_ERROR(kInvalidArgument, matrix.gpu_data<int>());
  REQUIRE_ERROR(kInvalidArgument, copy.mutable_gpu_data<int>());
}

CASE(ViewsAreSentWithTheirStrides) {
  const Tensor owner = Tensor::Of({1.0, 2.0, 3.0, 4.0});
  const Tensor transposed =
      Tensor::View(owner.data<double>().data(), DType::kFloat64, {2, 2}, {1, 2}, owner);
  REQUIRE(!transposed.contiguous() && !transposed.writable());
  REQUIRE(Elements(transposed.Clone()) == Doubles{1, 3, 2, 4});
  Doubles copied(4);
  transposed.CopyTo(copied.data());
  REQUIRE(copied == Doubles{1, 3, 2, 4});

  const Graph graph = Client::Start().Compile(OneCall("Types", "Echo"));
  const Tensor received = graph.Execute(transposed).Get().AsTensor();
  REQUIRE(received.contiguous() && Elements(received) == Doubles{1, 3, 2, 4});
  REQUIRE(reinterpret_cast<uintptr_t>(received.data<double>().data()) % 64 == 0);

  // Execute has read its inputs when it returns, so the caller may then change its own memory.
  const Ref ref = graph.Execute(Tensor::View(copied.data(), DType::kFloat64, {4}));
  std::ranges::fill(copied, 0);
  REQUIRE(Elements(ref.Get()) == Doubles{1, 3, 2, 4});
}

CASE(EveryKindOfValueCrossesAGraph) {
  const Value sent =
      Value::Map({{"null", Value()},
                  {"bool", true},
                  {"int", std::numeric_limits<int64_t>::min()},
                  {"float", 0.25},
                  {"text", "grün"},
                  {"bytes", Value::Bytes({"\0\xff", 2})},
                  {"list", Value::List({Tensor::Of(Doubles(100'000, 7), {100'000})})}});
  Value deepest = 1;
  for (int depth = 0; depth < 64; ++depth) deepest = Value::List({deepest});
  static_assert(daglane::kMaxDepth >= 64);

  const Client client = Client::Start();
  for (const auto lifetime : {daglane::Lifetime::kOwned, daglane::Lifetime::kDetached}) {
    const Graph graph = client.Compile(OneCall("Types", "Echo", "echo"), lifetime);
    const Value got = graph.Execute(sent).Get();
    Value inner = graph.Execute(deepest).Get();
    graph.Teardown();
    REQUIRE(got.size() == 7 && got.KeyAt(0) == "null" && got.KeyAt(6) == "list");
    REQUIRE(got["null"].is_null() && got["bool"].AsBool() && got["float"].AsFloat() == 0.25);
    REQUIRE(got["int"].AsInt() == sent["int"].AsInt() && got["text"].AsString() == "grün");
    REQUIRE(got["bytes"].AsBytes() == sent["bytes"].AsBytes());
    REQUIRE(Elements(got["list"][0]) == Doubles(100'000, 7));
    for (int depth = 0; depth < 64; ++depth) inner = inner[0];
    REQUIRE(inner.AsInt() == 1);
  }
}

CASE(EveryDTypeCrossesAGraph) {
  struct Facts {
    DType dtype;
    std::string_view name;
    size_t size;
  };
  const Facts all[] = {{DType::kBool, "bool", 1},
                       {DType::kInt8, "int8", 1},
                       {DType::kInt16, "int16", 2},
                       {DType::kInt32, "int32", 4},
                       {DType::kInt64, "int64", 8},
                       {DType::kUInt8, "uint8", 1},
                       {DType::kUInt16, "uint16", 2},
                       {DType::kUInt32, "uint32", 4},
                       {DType::kUInt64, "uint64", 8},
                       {DType::kFloat16, "float16", 2},
                       {DType::kBFloat16, "bfloat16", 2},
                       {DType::kFloat32, "float32", 4},
                       {DType::kFloat64, "float64", 8},
                       {DType::kComplex64, "complex64", 8},
                       {DType::kComplex128, "complex128", 16},
                       {DType::kFloat8E4M3FN, "float8_e4m3fn", 1},
                       {DType::kFloat8E5M2, "float8_e5m2", 1}};
  static_assert(daglane::DTypeOf<uint16_t>() == DType::kUInt16);
  static_assert(daglane::DTypeOf<std::complex<float>>() == DType::kComplex64);

  // Each input declares its dtype by name, so the library must agree on each name's number.
  GraphBuilder builder;
  std::vector<Value::Entry> inputs;
  for (const auto& [dtype, name, size] : all) {
    REQUIRE(daglane::Name(dtype) == name && daglane::SizeOf(dtype) == size);
    builder.Output(builder.Op("identity", builder.Input(name, {.dtype = dtype})));
    Tensor tensor = Tensor::Empty(dtype, {3});
    std::ranges::fill(tensor.mutable_data<std::byte>(), std::byte{1});
    inputs.emplace_back(name, tensor);
  }
  const Value outputs = Client::Start().Compile(builder).ExecuteNamed(inputs).Get();
  for (size_t i = 0; i < std::size(all); ++i) {
    REQUIRE(outputs[i].AsTensor().dtype() == all[i].dtype);
    REQUIRE(Elements<std::byte>(outputs[i]) == std::vector(3 * all[i].size, std::byte{1}));
  }
}

CASE(ErrorsCanBeMadeByUsers) {
  const daglane::Error plain(ErrorCode::kTimeout, "late");
  const std::runtime_error& base = plain;
  REQUIRE(plain.code() == ErrorCode::kTimeout && std::string(base.what()) == "late");
  const daglane::Error full(daglane::ErrorInfo{.code = ErrorCode::kChannelFailed,
                                               .message = "m",
                                               .type = "t",
                                               .task = "y",
                                               .actor = "a",
                                               .node = "n",
                                               .traceback = "b",
                                               .pickled = "p"});
  REQUIRE(full.code() == ErrorCode::kChannelFailed && full.info().pickled == "p");
}

}  // namespace compat
