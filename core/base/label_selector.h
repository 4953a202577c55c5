// Choosing nodes by their labels. The syntax is that of Ray's label selectors.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane {

// Refuses a label's key or value unless it is made of letters, digits and "-_./".
absl::Status CheckLabelText(std::string_view text);
absl::Status CheckLabel(std::string_view key, std::string_view value);

// What a selector asks of one label: "VALUE" or "in(A,B)", or either after "!" for the opposite.
class LabelCondition {
 public:
  // The result views the text.
  static absl::StatusOr<LabelCondition> Parse(std::string_view text);

  // `value` is null for a node that lacks the label.
  bool Admits(const std::string* value) const;

 private:
  bool is_negated_ = false;
  std::vector<std::string_view> values_;
};

}  // namespace daglane
