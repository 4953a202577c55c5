#include "core/ops/elementwise_reduce.h"

#include <bit>
#include <numeric>

#include "core/ops/reducer_registry.h"
#include "core/value/element_types.h"
#include "tests/support/status.h"

namespace daglane {
namespace {

template <class From, class To>
std::vector<To> Through(const Combination& how, const std::vector<From>& in) {
  std::vector<To> out(in.size());
  Combine(how, std::array{reinterpret_cast<const std::byte*>(in.data())}, in.size(),
          reinterpret_cast<std::byte*>(out.data()));
  return out;
}

bool Same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

template <class Half>
void CheckConversions(DType dtype) {
  std::vector<uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  const auto widened = Through<uint16_t, float>({.elements = dtype, .wide_output = true}, halves);
  CHECK(std::ranges::equal(halves, widened, [](uint16_t bits, float got) {
    return Same(static_cast<float>(std::bit_cast<Half>(bits)), got);
  }));

  // Every tie of either type, and its neighbours.
  std::vector<float> floats;
  for (uint32_t high = 0; high < 1 << 20; ++high) {
    for (const uint32_t low : {0U, 1U, 0xFFFU})
      floats.push_back(std::bit_cast<float>((high << 12) | low));
  }
  const auto narrowed = Through<float, Half>({.elements = dtype, .wide_inputs = true}, floats);
  CHECK(std::ranges::equal(floats, narrowed, [](float value, Half got) {
    return Same(static_cast<float>(Half(value)), static_cast<float>(got));
  }));
}

TEST_CASE("the vectorised conversions round as the plain ones do") {
  CheckConversions<Float16>(DType::kFloat16);
  CheckConversions<BFloat16>(DType::kBFloat16);
}

TEST_CASE("the output may be any of the inputs") {
  for (size_t which = 0; which < 3; ++which) {
    std::array arrays = {std::vector<int32_t>(3000, 1), std::vector<int32_t>(3000, 20),
                         std::vector<int32_t>(3000, 300)};
    auto bytes = [&](size_t i) { return reinterpret_cast<std::byte*>(arrays[i].data()); };
    Combine({.elements = DType::kInt32, .scale = -2},
            std::array<const std::byte*, 3>{bytes(0), bytes(1), bytes(2)}, 3000, bytes(which));
    CHECK(arrays[which] == std::vector<int32_t>(3000, -642));
  }
}

TEST_CASE("a reducer's hash is fixed, and no two factories may share one") {
  STATIC_CHECK(ReducerHash("a") == 0xAF63DC4C8601EC8C);
  ReducerRegistry registry;
  CHECK(registry.Add({"mine"}).ok());
  CHECK(registry.Add({"sum"}).message() ==
        "the reducers 'sum' and 'sum' have one hash. Rename one.");
  CHECK(absl::IsNotFound(registry.Build(ReducerHash("other"), "other", {}).status()));
}

}  // namespace
}  // namespace daglane
