#include <daglane/tensor.h>

#include <numeric>
#include <vector>

#include "core/base/text.h"
#include "core/value/convert.h"
#include "core/value/transport_hint_check.h"
#include "core/value/value_type.h"
#include "tests/support/status.h"
#include "tests/support/values.h"

namespace daglane::testing {
namespace {

template <class T>
std::vector<T> Elements(const Tensor& tensor) {
  return {tensor.data<T>().begin(), tensor.data<T>().end()};
}

TEST_CASE("each kind of value gives back what it was made from") {
  CHECK(Value().is_null());
  CHECK(Value(true).AsBool());
  CHECK(Value(-3).AsInt() == -3);
  CHECK(Value(3).AsFloat() == 3.0);
  CHECK(Value(0.5F).AsFloat() == 0.5);
  CHECK(Value("text").AsString() == "text");
  CHECK(Value::Bytes({"a\0b", 3}).AsBytes().size() == 3);
  const Value map = Value::Map({{"z", 1}, {"a", Value::List({2, "x"})}});
  CHECK(map.KeyAt(0) == "z");
  CHECK(map["a"][1].AsString() == "x");
  CHECK(map.Find("b") == nullptr);
}

TEST_CASE("misusing a value throws and says how") {
  CHECK_THROWS_WITH(Value(1.5).AsInt(), "expected an integer, but the value is a float");
  CHECK_THROWS_WITH(Value::Map({})["k"], "the map has no key 'k'");
  CHECK_THROWS_WITH(Value::List({1})[1], "position 1 is past the end of 1");
  CHECK_THROWS_WITH(Value(uint64_t{1} << 63), "9223372036854775808 does not fit in int64");
  CHECK_THROWS_WITH(Tensor::Of({1.0F}).data<double>(),
                    "expected a tensor of float64, but it is of float32");
  CHECK_THROWS_AS(Tensor::Empty(DType::kInt8, {-1}), Error);
  CHECK_THROWS_AS(Tensor::Empty(DType::kInt8, {1L << 40, 1L << 40}), Error);
  CHECK_THROWS_AS(Tensor::Of(std::vector{1, 2, 3}, {2, 2}), Error);
  CHECK_NOTHROW(Nested(64));
  CHECK_THROWS_WITH(Nested(65), "lists and maps may nest at most 64 deep");
}

TEST_CASE("changing a tensor never changes its copies") {
  Tensor first = Tensor::Of({1, 2, 3});
  const void* memory = first.raw().data;
  first.mutable_data<int>()[0] = 4;
  CHECK(first.raw().data == memory);
  CHECK(reinterpret_cast<uintptr_t>(memory) % 64 == 0);

  const Value list = Value::List({first});
  CHECK_FALSE(first.writable());
  first.mutable_data<int>()[0] = 5;
  CHECK(Elements<int>(first) == std::vector{5, 2, 3});
  CHECK(Elements<int>(list[0].AsTensor()) == std::vector{4, 2, 3});
}

TEST_CASE("strided views are read in row-major order") {
  std::vector<int16_t> memory(24);
  std::iota(memory.begin(), memory.end(), 0);
  auto view = [&](int start, Dims shape, Dims strides) {
    return Elements<int16_t>(Tensor::View(&memory[start], DType::kInt16, shape, strides).Clone());
  };
  using Shorts = std::vector<int16_t>;
  CHECK(view(0, {3, 2}, {1, 3}) == Shorts{0, 3, 1, 4, 2, 5});
  CHECK(view(5, {3}, {-2}) == Shorts{5, 3, 1});
  CHECK(view(1, {2, 2}, {0, 1}) == Shorts{1, 2, 1, 2});
  CHECK(view(0, {2, 2, 2}, {12, 4, 2}) == Shorts{0, 2, 4, 6, 12, 14, 16, 18});
  CHECK(Tensor::View(memory.data(), DType::kInt16, {2, 1, 3}, {3, 99, 1}).contiguous());
}

TEST_CASE("lists of numbers become tensors only if they are even and fit") {
  const Value rows = Value::List({Value::List({1, 2}), Value::List({3, 4.0})});
  CHECK(Elements<uint8_t>(Must(TensorFromNumbers(rows, DType::kUInt8))) ==
        std::vector<uint8_t>{1, 2, 3, 4});
  CHECK(DescribeValue(Must(TensorFromNumbers(rows, std::nullopt))) == "a tensor float64[2, 2]");
  CHECK(DescribeValue(Must(TensorFromNumbers(Value::List({true, 2}), std::nullopt))) ==
        "a tensor int64[2]");
  CHECK(Complaint(TensorFromNumbers(Value::List({1, 256}), DType::kUInt8)) ==
        "256 at [1] does not fit in uint8");
  CHECK(Complaint(TensorFromNumbers(1e300, DType::kFloat32)) == "1e+300 does not fit in float32");
  CHECK(Complaint(TensorFromNumbers(1.5, DType::kInt32)) == "1.5 does not fit in int32");
  CHECK(Complaint(TensorFromNumbers("NaN", DType::kInt32)) == "nan does not fit in int32");
  CHECK(Complaint(TensorFromNumbers(Value::List({rows[0], Value::List({1})}), DType::kInt8)) ==
        "expected a list of 2 items at [1], but found a list of 1 item");
  CHECK(Complaint(TensorFromNumbers(Value::List({1, "x"}), DType::kInt8)) ==
        "expected a number at [1], but found a string");
}

TEST_CASE("a broken static_shape does not change the shape that was promised") {
  v1::TransportHint hint;
  hint.set_static_shape(true);
  TransportHintCheck guard(hint);
  Must(guard.Check(Value::List({Filled(2, 0), "a"})));
  CHECK(Complaint(guard.Check(Value::List({Filled(3, 0), "a"}))) ==
        "static_shape promises uint8[2] each time, but the value holds uint8[3]");
  Must(guard.Check(Value::List({Filled(2, 1), "longer"})));
}

TEST_CASE("names in messages stay text") {
  CHECK(Quote("a\nb\x1b[0m\xff") == "'a\\nb\\x1b[0m\uFFFD'");
  CHECK(IsUtf8("naïve 😀"));
  for (const char* bad : {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80"})
    CHECK_FALSE(IsUtf8(bad));
  const std::vector<std::string_view> names = {"forward", "backward"};
  CHECK(Suggest("froward", names) == " Did you mean 'forward'?");
  CHECK(Suggest("step", names) == " The choices are 'forward', 'backward'.");
}

}  // namespace
}  // namespace daglane::testing
