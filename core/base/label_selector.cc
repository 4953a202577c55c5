#include "core/base/label_selector.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {

absl::Status CheckLabelText(std::string_view text) {
  auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  if (!text.empty() && text.size() <= kMaxNameBytes && std::ranges::all_of(text, is_allowed))
    return absl::OkStatus();
  return BadArgument(Quote(text), " cannot be a label's key or value. Use from 1 to ",
                     kMaxNameBytes, " letters, digits and characters of '-_./'.");
}

absl::Status CheckLabel(std::string_view key, std::string_view value) {
  RETURN_IF_ERROR(CheckLabelText(key));
  return CheckLabelText(value);
}

absl::StatusOr<LabelCondition> LabelCondition::Parse(std::string_view text) {
  LabelCondition condition;
  condition.is_negated_ = absl::ConsumePrefix(&text, "!");
  condition.values_ = {text};
  if (absl::ConsumePrefix(&text, "in(") && absl::ConsumeSuffix(&text, ")"))
    condition.values_ = absl::StrSplit(text, ',');
  for (std::string_view& value : condition.values_) {
    value = absl::StripAsciiWhitespace(value);
    RETURN_IF_ERROR(CheckLabelText(value));
  }
  return condition;
}

bool LabelCondition::Admits(const std::string* value) const {
  return (value != nullptr && std::ranges::count(values_, *value) != 0) != is_negated_;
}

}  // namespace daglane
