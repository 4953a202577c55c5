#include "core/base/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace daglane {
namespace {

constexpr size_t kLongestQuote = 200;

// Edits, ignoring case, where swapping two neighbours is one.
size_t Distance(std::string_view a, std::string_view b) {
  auto same = [&](size_t i, size_t j) {
    return absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
  };
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

std::string ToUtf8(std::string_view text) {
  std::string result;
  while (true) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    result += text.substr(0, valid);
    if (valid == text.size()) return result;
    result += "\uFFFD";
    text.remove_prefix(valid + 1);
  }
}

std::string Printable(std::string_view text) {
  std::string result;
  for (const char c : ToUtf8(text)) {
    if (c == '\n') {
      result += "\\n";
    } else if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&result, "\\x%02x", c);
    } else {
      result += c;
    }
  }
  return result;
}

std::string Quote(std::string_view name) {
  return absl::StrCat("'", Printable(name.substr(0, kLongestQuote)),
                      name.size() > kLongestQuote ? "...'" : "'");
}

std::string Count(uint64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array<std::string_view, 7> kUnits = {"B",   "KiB", "MiB", "GiB",
                                                      "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; bytes >= 1024; bytes /= 1024, ++unit) amount /= 1024;
  return absl::StrFormat("%.4g %s", amount, kUnits[unit]);
}

std::string Suggest(std::string_view unknown, std::span<const std::string_view> known) {
  std::string_view best;
  size_t best_distance = std::min<size_t>((unknown.size() + 1) / 3, 3) + 1;
  for (const std::string_view name : known) {
    const size_t longer = std::max(name.size(), unknown.size());
    const size_t shorter = std::min(name.size(), unknown.size());
    if (longer > kLongestQuote || longer - shorter >= best_distance) continue;
    if (const size_t distance = Distance(unknown, name); distance < best_distance) {
      best = name;
      best_distance = distance;
    }
  }
  if (!best.empty()) return absl::StrCat(" Did you mean ", Quote(best), "?");
  if (known.empty() || known.size() > 20) return "";
  auto quote = [](std::string* out, std::string_view name) { *out += Quote(name); };
  return absl::StrCat(known.size() == 1 ? " The only one is " : " The choices are ",
                      absl::StrJoin(known, ", ", quote), ".");
}

}  // namespace daglane
