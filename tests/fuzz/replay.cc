#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>

#include "core/base/file.h"
#include "tests/fuzz/target.h"

TEST_CASE("the seeds, and every input that has ever shown a fault") {
  int count = 0;
  const char* folder = std::getenv("INPUTS");
  for (const auto& entry : std::filesystem::directory_iterator(folder != nullptr ? folder : "")) {
    INFO(entry.path());
    const std::string input = daglane::ReadFile(entry.path(), 1 << 20).value();
    CHECK(LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size()) ==
          0);
    ++count;
  }
  CHECK(count != 0);
}
