#include "core/base/large_copy.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <future>
#include <numeric>
#include <vector>

namespace daglane::testing {
namespace {

TEST_CASE("large copies are exact at any size and alignment, also from two threads at once") {
  std::vector<uint64_t> source((33 << 20) / sizeof(uint64_t));
  std::iota(source.begin(), source.end(), 0x0101010101010101);
  auto copies_are_exact = [&source](size_t offset) {
    bool exact = true;
    for (const size_t bytes :
         {kSmallestSharedCopy, kSmallestSharedCopy + 1, (size_t{32} << 20) + 12'345}) {
      std::vector<char> target(offset + bytes + 1);
      CopyBytes(&target[offset], source.data(), bytes);
      exact &= std::memcmp(&target[offset], source.data(), bytes) == 0 && target[offset - 1] == 0 &&
               target.back() == 0;
    }
    return exact;
  };
  CHECK(copies_are_exact(16));
  CHECK(copies_are_exact(3));
  auto other = std::async(std::launch::async, copies_are_exact, 32);
  CHECK(copies_are_exact(48));
  CHECK(other.get());
}

}  // namespace
}  // namespace daglane::testing
