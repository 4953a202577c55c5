#include "daemon/supervisor/line_prefixer.h"

#include <catch2/catch_test_macros.hpp>

namespace daglane::daemon {
namespace {

TEST_CASE("a line is shown once it has ended") {
  LinePrefixer lines("(a) ", 8);
  CHECK(lines.Add("on").empty());
  CHECK(lines.Add("e\n\ntwo\r\nth") == "(a) one\n(a) \n(a) two\n");
  CHECK(lines.Add("ree four five") == "(a) three four five\n");
  CHECK(lines.Finish().empty());
  CHECK(lines.Add("six").empty());
  CHECK(lines.Finish() == "(a) six\n");
}

TEST_CASE("a line that is redrawn is shown each time, and its last state stays") {
  LinePrefixer lines("(a) ", 100);
  CHECK(lines.Add("\r10%") == "\r(a) 10%");
  CHECK(lines.Add("\r20%\r3") == "\r(a) 3");
  CHECK(lines.Add("0%") == "\r(a) 30%");
  CHECK(lines.Add("\r40%\r") == "\r(a) 40%");
  CHECK(lines.Add("\ndone\n") == "\r(a) 40%\n(a) done\n");
}

}  // namespace
}  // namespace daglane::daemon
