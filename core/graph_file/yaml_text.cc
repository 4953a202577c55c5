#include "core/graph_file/yaml_text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace daglane::client {
namespace {

// The UTF-16 code unit in the escape \uXXXX with which `text` starts, or 0.
uint32_t EscapedUnit(std::string_view text) {
  uint32_t unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  return std::from_chars(text.begin() + 2, text.begin() + 6, unit, 16).ptr == text.begin() + 6
             ? unit
             : 0;
}

// JSON spells a character past U+FFFF as two escapes, and YAML as one.
std::string JoinSurrogates(std::string_view json) {
  std::string text;
  while (!json.empty()) {
    const uint32_t high = EscapedUnit(json);
    const uint32_t low = high >> 10 == 0xD800 >> 10 ? EscapedUnit(json.substr(6)) : 0;
    if (low >> 10 == 0xDC00 >> 10) {
      absl::StrAppendFormat(&text, "\\U%08X", 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF));
      json.remove_prefix(12);
    } else {
      const std::string_view piece = json.substr(0, json[0] == '\\' ? 2 : json.find('\\'));
      text += piece;
      json.remove_prefix(piece.size());
    }
  }
  return text;
}

// A JSON string may hold these as they are. YAML would refuse them, or take them for a line's end.
std::string EscapeUnprintables(std::string json) {
  if (std::ranges::all_of(json, [](unsigned char c) { return c < 0x7F; })) return json;
  std::vector<std::pair<std::string, std::string>> escapes = {{"\x7F", "\\x7F"},
                                                              {"\u2028", "\\L"},
                                                              {"\u2029", "\\P"},
                                                              {"\uFFFE", "\\uFFFE"},
                                                              {"\uFFFF", "\\uFFFF"}};
  for (int code = 0x80; code < 0xA0; ++code) {
    escapes.emplace_back(std::string{'\xC2', static_cast<char>(code)},
                         absl::StrFormat("\\x%02X", code));
  }
  return absl::StrReplaceAll(json, escapes);
}

}  // namespace

std::string NormaliseYaml(std::string_view text) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  const bool json = absl::StripLeadingAsciiWhitespace(text).starts_with('{');
  return json ? EscapeUnprintables(JoinSurrogates(text)) : std::string(text);
}

std::string_view LikelyCause(std::string_view text, size_t line_number) {
  size_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (number > line_number) break;
    if (++number < line_number) continue;
    if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
      return " YAML is indented with spaces, not tabs.";
    }
    if (line.find("\u00A0") != std::string_view::npos) {
      return " Replace the no-break space with a plain one.";
    }
    if (line.starts_with("```")) return " Remove the Markdown fence.";
  }
  return "";
}

}  // namespace daglane::client
