// Narrow floats, and the ops' rules where types are only partly known. tests/e2e compares the rest
// with NumPy.
#include <cmath>

#include "core/ops/shape_inference.h"
#include "core/value/element_types.h"
#include "tests/support/status.h"

namespace daglane::testing {
namespace {

// Each number converts back to itself, and what lies between two goes to the nearer, or the even.
template <class Float, class Bits>
void CheckRounding(int largest_bits, double largest) {
  auto value = [](int bits) {
    return double{static_cast<float>(std::bit_cast<Float>(static_cast<Bits>(bits)))};
  };
  auto bits = [](double number) { return int{std::bit_cast<Bits>(Float(number))}; };
  CHECK(value(largest_bits) == largest);
  CHECK(bits(-0.0) == 1 << ((8 * sizeof(Bits)) - 1));
  CHECK(std::isnan(value(bits(std::nan("")))));
  int wrong = 0;
  for (int low = 0; low < largest_bits; ++low) {
    const double middle = (value(low) + value(low + 1)) / 2;
    wrong += bits(value(low)) != low || bits(middle) != low + (low % 2) ||
             bits(std::nextafter(middle, 0)) != low ||
             bits(std::nextafter(middle, largest)) != low + 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("narrow floats round to the nearest, and ties to even") {
  CheckRounding<Float16, uint16_t>(0x7BFF, 65504);
  CheckRounding<BFloat16, uint16_t>(0x7F7F, 0x1.FEp127);
  CheckRounding<Float8E5M2, uint8_t>(0x7B, 57344);
  CheckRounding<Float8E4M3FN, uint8_t>(0x7E, 448);
  CHECK(static_cast<float>(std::bit_cast<Float16>(uint16_t{1})) == 0x1p-24F);
  CHECK(std::bit_cast<uint16_t>(BFloat16(1.0)) == 0x3F80);
}

TEST_CASE("a number too large for a narrow float becomes infinity, or NaN if there is none") {
  CHECK(std::isinf(static_cast<float>(Float16(65520))));
  CHECK(static_cast<float>(Float16(65519)) == 65504);
  CHECK(std::isinf(static_cast<float>(Float8E5M2(1e300))));
  CHECK(std::isnan(static_cast<float>(Float8E4M3FN(465))));
}

std::string Result(Op op, std::initializer_list<ValueType> args, std::optional<int64_t> dim = {}) {
  const absl::StatusOr<ValueType> type = ResultType(op, std::span(args.begin(), args.size()), dim);
  return type.ok() ? type->ToString() : Complaint(type);
}

ValueType Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

TEST_CASE("shape rules carry what is known and refuse what cannot work") {
  CHECK(Result(Op::kAdd, {Floats({-1, 1, 3}), Floats({4, -1})}) == "float32[-1, 4, 3]");
  CHECK(Result(Op::kAdd, {Floats({-1}), Floats({1})}) == "float32[-1]");
  CHECK(Result(Op::kAdd, {Floats({2}), {}}).empty());
  CHECK(Result(Op::kMul, {Floats({2}), Floats({3})}) == "shapes [2] and [3] do not broadcast");
  CHECK(Result(Op::kLinear, {Floats({-1, 64}), Floats({10, 64}), Floats({10})}) ==
        "float32[-1, 10]");
  CHECK(Result(Op::kLinear, {Floats({5, 64}), Floats({64, 10})}) ==
        "the input [5, 64] does not fit the weight [64, 10], which is stored [out, in]");
  CHECK(Result(Op::kLinear, {{}, Floats({10, 64}), Floats({64})}) ==
        "the bias must have the shape [10], not [64]");
  CHECK(Result(Op::kArgmax, {Floats({-1, 10})}, -1) == "int64[-1]");
  CHECK(Result(Op::kArgmax, {{}}) == "int64[]");
  CHECK(Result(Op::kSoftmax, {Floats({3})}, 1) == "the shape [3] has no dimension 1");
}

TEST_CASE("floats that NumPy lacks promote to a type that holds both") {
  CHECK(PromoteTypes({DType::kBFloat16}, {DType::kFloat16}) == DType::kFloat32);
  CHECK(PromoteTypes({DType::kFloat8E5M2}, {DType::kBFloat16}) == DType::kBFloat16);
  CHECK(PromoteTypes({DType::kBFloat16}, ValueType::Of(2.5)) == DType::kBFloat16);
}

}  // namespace
}  // namespace daglane::testing
