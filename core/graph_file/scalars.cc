#include "core/graph_file/scalars.h"

#include <charconv>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"

namespace daglane::client {

absl::StatusOr<Value> PlainScalar(std::string_view text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  if (absl::EqualsIgnoreCase(text, ".nan")) return std::numeric_limits<double>::quiet_NaN();

  std::string_view digits = text;
  const bool negative = absl::ConsumePrefix(&digits, "-");
  if (!negative) absl::ConsumePrefix(&digits, "+");
  if (absl::EqualsIgnoreCase(digits, ".inf")) {
    return (negative ? -1 : 1) * std::numeric_limits<double>::infinity();
  }
  if (digits.empty() || !(absl::ascii_isdigit(digits[0]) || digits[0] == '.')) return text;

  const int base = absl::ConsumePrefix(&digits, "0x")   ? 16
                   : absl::ConsumePrefix(&digits, "0o") ? 8
                                                        : 10;
  uint64_t magnitude = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), magnitude, base);
  if (end == digits.end() && !digits.empty()) {
    if (error != std::errc() || magnitude > (uint64_t{1} << 63) - (negative ? 0 : 1)) {
      return BadArgument(text, " does not fit in a 64-bit integer");
    }
    return static_cast<int64_t>(negative ? -magnitude : magnitude);
  }
  if (double real = 0; base == 10 && absl::SimpleAtod(text, &real)) return real;
  return text;
}

}  // namespace daglane::client
