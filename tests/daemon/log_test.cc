#include "daemon/base/log.h"

#include <array>
#include <catch2/catch_test_macros.hpp>

#include "core/base/line_backlog.h"

namespace daglane::daemon {
namespace {

TEST_CASE("a value cannot end its field or its line") {
  const std::array<LogField, 2> fields = {
      {{"actor", "a\" pid=\"1\nforged\x1b[0m\xff"}, {"pid", 7}}};
  const absl::Time time = absl::FromUnixMillis(1500);
  CHECK(FormatLogLine(LogFormat::kText, time, LogLevel::kWarning, "actor died", fields) ==
        R"(1970-01-01T00:00:01.500Z warning actor died actor="a\" pid=\"1\nforged\u001b[0m)"
        "\uFFFD\" pid=\"7\"\n");
  CHECK(FormatLogLine(LogFormat::kJson, time, LogLevel::kInfo, "x", std::span(fields).last(1)) ==
        R"({"time":"1970-01-01T00:00:01.500Z","level":"info","event":"x","pid":"7"})"
        "\n");
}

TEST_CASE("a throttle admits a few lines in each period, and counts the rest") {
  LogThrottle throttle;
  const Deadline start(std::chrono::hours(1));
  for (int i = 0; i < LogThrottle::kLinesPerPeriod; ++i) CHECK(throttle.Admit(start) == 0);
  for (int i = 0; i < 1000; ++i)
    REQUIRE_FALSE(throttle.Admit(start + (LogThrottle::kPeriod * i / 1000)));
  CHECK(throttle.Admit(start + LogThrottle::kPeriod) == 1000);
  CHECK(throttle.Admit(start + LogThrottle::kPeriod) == 0);
}

TEST_CASE("a backlog is bounded, and says how many lines it dropped") {
  LineBacklog backlog([](size_t dropped) { return std::to_string(dropped); });
  const std::string line = std::string((1 << 20) - 1, 'x') + "\n";
  for (int i = 0; i < 10; ++i) backlog.Add(line);
  CHECK(backlog.TakeAll().substr(4 * line.size()) == "6");
  backlog.Add("next\n");
  CHECK(backlog.TakeAll() == "next\n");
}

}  // namespace
}  // namespace daglane::daemon
